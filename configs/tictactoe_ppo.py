main_config = dict(
    exp_name="runs/tictactoe_ppo",
    max_env_step=360_000,
    env=dict(type="game", game="pettingzoo.classic.tictactoe_v3:raw_env", collector_env_num=128),
    policy=dict(
        type="ppo",
        # Good players reach few of the positions. Random play shows the policy all the others.
        self_play=dict(opponents=dict(random="random"), scripted_share=0.3, latest_share=0.5),
        model=dict(encoder_hidden_size_list=[128, 128], norm_type=None),
        learn=dict(
            learning_rate=2e-3,
            lr_scheduler=dict(type="linear"),
            kl_limit=None,
            entropy_weight=0.2,
            epoch_per_collect=6,
            batch_size=256,
        ),
        collect=dict(n_sample=2048, discount_factor=0.99),
        eval=dict(evaluator=dict(eval_freq=1000)),
    ),
)
