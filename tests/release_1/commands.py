"""The commands that wrote the runs in `fixtures/format_1_commands`, each in a folder of its name."""

_ENVS = "--set env.collector_env_num=2 --set env.evaluator_env_num=1 --set env.n_evaluator_episode=1"
_SMALL = f"{_ENVS} --set env.manager.type=base --set policy.model.encoder_hidden_size_list=[4] --env-step 64 --quiet"
_REPLAY = f"{_SMALL} --set policy.random_collect_size=16 --set policy.learn.batch_size=4"
_REPLAY += " --set policy.other.replay_buffer.replay_buffer_size=100"
_CRITICS = f"{_REPLAY} --set policy.model.actor_head_hidden_size=4 --set policy.model.critic_head_hidden_size=4"
COMMANDS = dict(
    sac=f"-e Pendulum-v1 -p sac {_CRITICS}",
    td3=f"-e Pendulum-v1 -p td3 {_CRITICS}",
    rainbow=f"-e CartPole-v1 -p rainbow {_REPLAY} --set policy.model.n_atom=5",
    impala=f"-e CartPole-v1 -p impala {_REPLAY} --set policy.collect.n_sample=1",
    seeds=f"-e CartPole-v1 -p a2c -s 0 -s 1 {_SMALL}",
    parallel=f"-m parallel -e CartPole-v1 -p ppo {_SMALL} --set policy.collect.n_sample=32",
    team=f"-c team.py {_REPLAY} --set policy.collect.n_sample=1",
    subclass=f"-c subclass.py {_REPLAY}",
    grpo="-c language.py --train-iter 2 --set policy.type=grpo --set policy.model.lora={} --quiet",
    lm_ppo="-c language.py --train-iter 2 --set policy.type=lm_ppo --quiet",
)
