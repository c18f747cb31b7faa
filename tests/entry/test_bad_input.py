"""Absurd sizes, malformed checkpoints and closed pipes."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.config.assignments import with_assignment
from ding_lite.entry import eval
from ding_lite.utils import CheckpointError, ConfigError, resources
from tests.running import CLI, ENVIRON, checkpoint, config, short_config


@pytest.mark.parametrize(
    "policy, assignment, words",
    [
        ("dqn", "policy.model.encoder_hidden_size_list=[1000000000]", "less than or equal to 65536"),
        ("dqn", "policy.model.encoder_hidden_size_list=[60000,60000]", "A network with layers of .* needs 72 GB"),
        ("dqn", "policy.model.head_layer_num=1000000000", "head_layer_num is"),
        ("r2d2", "policy.model.encoder_hidden_size_list=[60000]", "A recurrent layer"),
        ("c51", "policy.model.n_atom=1000000000", "n_atom is"),
        ("dqn", "policy.nstep=1000000000", "nstep is"),
        ("dqn", "policy.num_threads=100000", "num_threads is"),
        ("dqn", "policy.learn.batch_size=1000000000000", "batch_size is"),
        ("dqn", "policy.other.replay_buffer.replay_buffer_size=1000000000000000000000", "A replay buffer of"),
        ("ppo", "policy.collect.n_sample=1000000000", "A collection of"),
        ("dqn", "env.collector_env_num=1000000000", "collector_env_num is"),
        ("dqn", "env.n_evaluator_episode=1000000000", "n_evaluator_episode is"),
        ("dqn", "env.manager.num_workers=1000000", "num_workers is"),
        ("dqn", "parallel.collectors=1000000", "collectors is"),
    ],
)
def test_an_absurd_size_is_refused_by_name(policy, assignment, words, monkeypatch):
    monkeypatch.setattr(resources, "available_memory", lambda: 4 * 10**9)
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(with_assignment(config(policy=policy, steps=10**10), assignment))


def test_memory_that_runs_out_all_the_same_is_explained():
    class Greedy(torch.nn.Linear):
        def forward(self, x):
            return torch.empty(10**15) if self.training else super().forward(x)

    with pytest.raises(ConfigError, match="The memory ran out"):
        serial_pipeline(short_config(), model=Greedy(4, 2))


def places(value, path=()):
    for key, own in value.items() if isinstance(value, dict) and len(path) < 4 else ():
        if path[:1] != ("config",) or len(path) < 2:
            yield (*path, key)
            yield from places(own, (*path, key))


def test_a_checkpoint_with_any_field_malformed_is_used_or_refused_but_never_crashes():
    serial_pipeline(
        short_config(
            env_keys=dict(n_evaluator_episode=1, evaluator_env_num=1),
            policy_keys=dict(model=dict(encoder_hidden_size_list=[2])),
        )
    )
    refused = set()
    for index, place in enumerate(places(checkpoint())):
        content = section = checkpoint()
        for key in place[:-1]:
            section = section[key]
        section[place[-1]] = ["text", [None], {"a": -1}][index % 3]
        torch.save(content, "bad.pth.tar")
        try:
            load_policy("bad.pth.tar").predict([0, 0, 0, 0])
            eval(load_path="bad.pth.tar") if place[0] != "policy" else None
        except ConfigError:
            refused.add(place[0])
    assert refused >= {"config", "spec", "env", "policy", "clock", "history", "random", "eval_seeds"}


def test_a_malformed_field_is_named():
    serial_pipeline(short_config(steps=8))
    torch.save(checkpoint() | {"clock": checkpoint()["clock"] | {"env_step": "8"}}, "run/ckpt/ckpt_last.pth.tar")
    with pytest.raises(CheckpointError, match=r"its clock\.env_step is '8'.*--load-path"):
        serial_pipeline(short_config(), resume=True)


@pytest.mark.parametrize("arguments", [["-m", "list"], pytest.param(["-c", "c.json"], marks=pytest.mark.slow)])
def test_a_closed_pipe_is_no_error(arguments):
    Path("c.json").write_text(json.dumps(short_config(steps=8, log_level="info")))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*CLI, *arguments], stdout=writer, stderr=subprocess.PIPE, env=ENVIRON, text=True)
    os.close(writer)
    assert done.returncode == 0 and "Pipe" not in done.stderr
