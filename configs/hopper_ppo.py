main_config = dict(
    exp_name="runs/hopper_ppo",
    max_env_step=1_000_000,
    env=dict(env_id="Hopper-v5", evaluator_env_num=10),
    policy=dict(
        type="ppo",
        learn=dict(batch_size=256, learning_rate=5e-4, lr_scheduler=dict(type="linear")),
        collect=dict(n_sample=2048),
        eval=dict(evaluator=dict(eval_freq=2000)),
    ),
)
