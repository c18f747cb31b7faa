"""MAPPO with one agent for each of four euro rates. For prices of your own, set env.data and env.symbol."""

main_config = dict(
    exp_name="runs/portfolio",
    max_env_step=100_000,
    env=dict(
        type="portfolio",
        symbol=["USD", "JPY", "GBP", "CHF"],
        collector_env_num=10,
        # The validation period is one fixed path, so one episode tells all that there is to know.
        evaluator_env_num=1,
        n_evaluator_episode=1,
        manager=dict(type="subprocess"),
    ),
    policy=dict(
        type="ppo",
        multi_agent=True,
        # Prices are mostly noise, and a larger network memorises it.
        model=dict(encoder_hidden_size_list=[16, 16], activation="tanh", norm_type=None),
        learn=dict(
            kl_limit=None,
            batch_size=250,
            epoch_per_collect=4,
            learning_rate=3e-3,
            entropy_weight=0.01,
            lr_scheduler=dict(type="linear"),
        ),
        collect=dict(n_sample=2000, discount_factor=0.8, gae_lambda=0.8),
    ),
)
