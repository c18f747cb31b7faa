"""The trader on the euro against the US dollar. For prices of your own, add: --set env.data=FILE"""

main_config = dict(
    exp_name="runs/trading",
    max_env_step=200_000,
    env=dict(
        type="trading",
        # The validation period is one fixed path, so one episode tells all that there is to know.
        evaluator_env_num=1,
        n_evaluator_episode=1,
    ),
    policy=dict(type="trader", learn=dict(lr_scheduler=dict(type="linear"))),
)
