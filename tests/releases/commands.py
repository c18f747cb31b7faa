"""The commands that wrote the runs in `fixtures/format_<n>_commands`, each in a folder of its name."""

_ENVS = "--set env.collector_env_num=2 --set env.evaluator_env_num=1 --set env.n_evaluator_episode=1"
_SMALL = f"{_ENVS} --set env.manager.type=base --set policy.model.encoder_hidden_size_list=[4] --env-step 64 --quiet"
_REPLAY = f"{_SMALL} --set policy.random_collect_size=16 --set policy.learn.batch_size=4"
_REPLAY += " --set policy.other.replay_buffer.replay_buffer_size=100"
_CRITICS = f"{_REPLAY} --set policy.model.actor_head_hidden_size=4 --set policy.model.critic_head_hidden_size=4"
_RELEASE_1 = dict(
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
_ROLLOUTS = f"{_SMALL} --set policy.collect.n_sample=32 --set policy.learn.batch_size=16"
_RELEASE_2 = dict(
    xqc=f"-e Pendulum-v1 -p xqc {_CRITICS} --set policy.model.n_atom=5",
    normed=f"-e CartPole-v1 -p dqn {_REPLAY} --set policy.model.norm_type=LN --set policy.model.residual=True "
    "--set policy.model.dropout=0.1 --set policy.learn.weight_decay=0.01",
    wrapped=f"-c wrapped.py {_ROLLOUTS}",
    curious=f"-e Pendulum-v1 -p ppo {_ROLLOUTS} --set policy.curiosity={{}}",
    shown=f"-e CartPole-v1 -p dqn {_REPLAY} --set policy.collect.demo_path=demonstrations.npz",
    sequence=f"-c sequence.py {_ROLLOUTS}",
    game=f"-c game.py {_ROLLOUTS}",
    universe=f"-c universe.py {_REPLAY}",
)
COMMANDS = {1: _RELEASE_1, 2: _RELEASE_2}
STUDY = f"-m tune -e CartPole-v1 -p ppo {_ROLLOUTS} --set tune.seeds=2 --set tune.workers=1 --exp-name study"
