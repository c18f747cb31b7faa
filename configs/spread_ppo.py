main_config = dict(
    exp_name="runs/spread_ppo",
    max_env_step=400_000,
    env=dict(
        type="petting_zoo",
        parallel_env="mpe2.simple_spread_v4",
        stop_value=-45,
        collector_env_num=16,
        evaluator_env_num=16,
        n_evaluator_episode=32,
    ),
    policy=dict(
        type="ppo",
        multi_agent=True,
        model=dict(activation="tanh", norm_type=None),
        learn=dict(
            kl_limit=None,
            batch_size=200,
            epoch_per_collect=5,
            learning_rate=2e-3,
            entropy_weight=0.01,
            lr_scheduler=dict(type="linear"),
        ),
        collect=dict(n_sample=1600, discount_factor=0.9, gae_lambda=0.8),
    ),
)
