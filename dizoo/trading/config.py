"""DQN on the euro against the US dollar. For prices of your own, add: --set env.data=FILE"""

main_config = dict(
    exp_name="runs/trading",
    max_env_step=100_000,
    env=dict(
        type="trading",
        fee=0.0001,
        collector_env_num=10,
        # The validation period is one fixed path, so one episode tells all that there is to know.
        evaluator_env_num=1,
        n_evaluator_episode=1,
        manager=dict(type="subprocess"),
    ),
    policy=dict(
        type="dqn",
        discount_factor=0.9,
        random_collect_size=2000,
        model=dict(encoder_hidden_size_list=[64, 64]),
        learn=dict(batch_size=128, update_per_collect=10),
        collect=dict(n_sample=80),
        other=dict(eps=dict(decay=30_000)),
    ),
)
