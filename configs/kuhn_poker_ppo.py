main_config = dict(
    exp_name="runs/kuhn_poker_ppo",
    max_env_step=600_000,
    env=dict(type="game", game="dizoo.kuhn_poker", collector_env_num=128, n_evaluator_episode=500),
    policy=dict(
        type="ppo",
        self_play=dict(deterministic=False, snapshot_freq=20_000),
        learn=dict(epoch_per_collect=4),
        collect=dict(discount_factor=1.0),
        eval=dict(evaluator=dict(eval_freq=1500)),
    ),
)
