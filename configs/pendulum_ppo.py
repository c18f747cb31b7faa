main_config = dict(
    exp_name="runs/pendulum_ppo",
    max_env_step=150_000,
    env=dict(env_id="Pendulum-v1", evaluator_env_num=10, n_evaluator_episode=20),
    policy=dict(
        type="ppo",
        learn=dict(batch_size=256, learning_rate=2e-3, lr_scheduler=dict(type="linear")),
        collect=dict(n_sample=2048, discount_factor=0.95),
    ),
)
