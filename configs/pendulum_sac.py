main_config = dict(
    exp_name="runs/pendulum_sac",
    max_env_step=20_000,
    env=dict(env_id="Pendulum-v1", evaluator_env_num=10, n_evaluator_episode=20),
    policy=dict(type="sac"),
)
