main_config = dict(
    exp_name="runs/spread_qmix",
    max_env_step=200_000,
    env=dict(
        type="petting_zoo",
        parallel_env="mpe2.simple_spread_v4",
        collector_env_num=16,
        evaluator_env_num=16,
        n_evaluator_episode=32,
    ),
    policy=dict(
        type="qmix",
        learn=dict(discount_factor=0.9, update_per_collect=4, lr_scheduler=dict(type="linear")),
        collect=dict(n_sample=16),
    ),
)
