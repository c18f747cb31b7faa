main_config = dict(
    exp_name="runs/connect_four_ppo",
    max_env_step=2_000_000,
    env=dict(type="game", game="pettingzoo.classic.connect_four_v3:raw_env", collector_env_num=128),
    policy=dict(
        type="ppo",
        self_play=dict(snapshot_freq=40_000, opponents=dict(random="random"), scripted_share=0.1, latest_share=0.7),
        model=dict(encoder_hidden_size_list=[256, 256], activation="relu", share_encoder=True),
        learn=dict(learning_rate=1e-3, epoch_per_collect=3, batch_size=512),
        collect=dict(n_sample=4096, discount_factor=0.9, gae_lambda=0.7),
        eval=dict(evaluator=dict(eval_freq=1000)),
    ),
)
