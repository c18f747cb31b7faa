main_config = dict(
    exp_name="runs/lunarlander_ppo",
    max_env_step=1_000_000,
    env=dict(
        env_id="LunarLander-v3", stop_value=250, collector_env_num=16, evaluator_env_num=10, n_evaluator_episode=20
    ),
    policy=dict(
        type="ppo",
        learn=dict(batch_size=256, learning_rate=1e-3, entropy_weight=0.01, lr_scheduler=dict(type="linear")),
        collect=dict(n_sample=4096, discount_factor=0.999, gae_lambda=0.98),
    ),
)
