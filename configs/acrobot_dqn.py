main_config = dict(
    exp_name="runs/acrobot_dqn",
    max_env_step=100_000,
    env=dict(env_id="Acrobot-v1", stop_value=-85, evaluator_env_num=10, n_evaluator_episode=20),
    policy=dict(type="dqn"),
)
