main_config = dict(
    exp_name="runs/pong_ppo",
    max_env_step=10_000_000,
    env=dict(env_id="ALE/Pong-v5", type="atari", evaluator_env_num=4, n_evaluator_episode=4, stop_value=20),
    policy=dict(
        type="ppo",
        cuda=True,
        model=dict(norm_type=None),
        learn=dict(
            batch_size=256,
            kl_limit=None,
            epoch_per_collect=4,
            learning_rate=2.5e-4,
            clip_ratio=0.1,
            entropy_weight=0.01,
            lr_scheduler=dict(type="linear"),
        ),
        collect=dict(discount_factor=0.99),
        eval=dict(evaluator=dict(eval_freq=2000)),
    ),
)
