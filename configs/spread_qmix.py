main_config = dict(
    exp_name="runs/spread_qmix",
    max_env_step=300_000,
    env=dict(
        type="petting_zoo",
        parallel_env="mpe2.simple_spread_v4",
        stop_value=-45,
        collector_env_num=16,
        evaluator_env_num=16,
        n_evaluator_episode=32,
    ),
    policy=dict(
        type="qmix",
        nstep=5,
        model=dict(encoder_hidden_size_list=[128, 64], dueling=True),
        learn=dict(discount_factor=0.85, batch_size=64, update_per_collect=8),
        collect=dict(n_sample=32, unroll_len=4),
        other=dict(eps=dict(end=0.1), replay_buffer=dict(replay_buffer_size=5000)),
    ),
)
