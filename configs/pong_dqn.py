main_config = dict(
    exp_name="runs/pong_dqn",
    max_env_step=10_000_000,
    env=dict(env_id="ALE/Pong-v5", type="atari", evaluator_env_num=4, n_evaluator_episode=4, stop_value=20),
    policy=dict(
        type="dqn",
        cuda=True,
        reward_norm=False,
        random_collect_size=20_000,
        model=dict(norm_type=None),
        learn=dict(batch_size=32, learning_rate=1e-4, lr_scheduler=None, target_update_freq=250),
        other=dict(eps=dict(end=0.01, decay=1_000_000)),
        eval=dict(evaluator=dict(eval_freq=25_000)),
    ),
)
