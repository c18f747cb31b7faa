main_config = dict(
    exp_name="runs/hopper_ppo",
    max_env_step=1_000_000,
    env=dict(env_id="Hopper-v5", evaluator_env_num=10),
    policy=dict(type="ppo"),
)
