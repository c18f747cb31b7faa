main_config = dict(
    exp_name="runs/kuhn_poker_ppo",
    max_env_step=800_000,
    env=dict(type="game", game="dizoo.kuhn_poker", collector_env_num=128, n_evaluator_episode=500),
    policy=dict(
        type="ppo",
        self_play=dict(deterministic=False, latest_share=1.0),
        model=dict(activation="tanh", norm_type=None),
        # Self-play orbits the equilibrium unless the entropy bonus damps it. Large updates and Adam's momentum widen
        # the orbit, so the clip is tight and the momentum is 0.
        learn=dict(
            entropy_weight=0.15,
            clip_ratio=0.05,
            betas=(0.0, 0.999),
            lr_scheduler=dict(type="linear"),
            kl_limit=None,
            epoch_per_collect=4,
            batch_size=512,
        ),
        collect=dict(n_sample=2048, discount_factor=1.0),
        eval=dict(evaluator=dict(eval_freq=500)),
    ),
)
