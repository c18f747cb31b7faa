"""DQN on the euro against the US dollar. For prices of your own, add: --set env.data=FILE"""

main_config = dict(
    exp_name="runs/trading",
    max_env_step=60_000,
    env=dict(
        type="trading",
        collector_env_num=10,
        # The validation period is one fixed path, so one episode tells all that there is to know.
        evaluator_env_num=1,
        n_evaluator_episode=1,
    ),
    policy=dict(
        type="dqn",
        discount_factor=0.8,
        nstep=2,
        random_collect_size=2000,
        # Prices are mostly noise, and a larger network memorises it.
        model=dict(encoder_hidden_size_list=[16, 16], norm_type=None),
        learn=dict(batch_size=128, update_per_collect=10, learning_rate=1e-3, lr_scheduler=dict(type="linear")),
        collect=dict(n_sample=80),
        other=dict(eps=dict(decay=30_000, end=0.05)),
    ),
)
