main_config = dict(
    exp_name="runs/cartpole_r2d2",
    max_env_step=150_000,
    env=dict(env_id="CartPole-v1", stop_value=500, evaluator_env_num=10, n_evaluator_episode=20),
    policy=dict(type="r2d2", learn=dict(lr_scheduler=dict(type="linear"))),
)
