main_config = dict(
    exp_name="runs/connect_four_ppo",
    max_env_step=2_000_000,
    env=dict(type="game", game="pettingzoo.classic.connect_four_v3:raw_env", collector_env_num=128),
    policy=dict(
        type="ppo",
        obs_norm=False,  # so that a piece is the same number in every cell
        self_play=dict(snapshot_freq=40_000, opponents=dict(random="random"), scripted_share=0.1, latest_share=0.8),
        model=dict(board=dict(window=4), encoder_hidden_size_list=[128], norm_type=None, share_encoder=True),
        learn=dict(
            learning_rate=2e-3,
            lr_scheduler=dict(type="linear"),
            kl_limit=None,
            epoch_per_collect=2,
            batch_size=256,
            entropy_weight=0.1,
        ),
        collect=dict(n_sample=2048, discount_factor=0.9, gae_lambda=0.7),
        eval=dict(evaluator=dict(eval_freq=2000)),
    ),
)
