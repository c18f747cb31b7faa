"""The learner's side, against real sockets whose other ends the tests hold."""

import pickle
import socket as system_socket
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import zmq

from ding_lite.config import ConfigError
from ding_lite.entry import parallel_pipeline
from ding_lite.parallel.proxies import RemoteCollectors
from ding_lite.parallel.settings import ParallelConfig, Resources, plan_for
from ding_lite.parallel.sockets import listen
from ding_lite.parallel.supervisor import Role, RoleSupervisor
from ding_lite.parallel.wire import Header, Weights, rollout_layout
from ding_lite.policy import create_policy
from ding_lite.policy.actor import Actor
from ding_lite.policy.building import policy_config
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.worker.collector import Collector
from tests.envs.managers import launched
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import ALL, CONTINUOUS_ONLY, GRADIENT, quick
from tests.running import config, opened_task, result, wait_until
from tests.toy_envs import Aim, Guess

ROWS = 8


class ByHand:
    """A launcher that only connects a socket for each role."""

    host = None

    def __init__(self, stack):
        self.context, self.sockets = zmq.Context(), []
        stack.callback(self.context.destroy, linger=0)

    def misfit(self, requests):
        return None

    def start(self, job, request):
        self.sockets.append(job.invitation.connect(self.context, job.name))
        self.sockets[-1].send(Header(kind="ready").encode())
        return job

    def ending(self, handle):
        return None

    def stop(self, handles, gently):
        pass


class Bench:
    def __init__(self, stack, collectors=1):
        manager = launched("base", [Guess] * 2)
        cfg = policy_config(dict(type="ppo", collect=dict(n_sample=ROWS * collectors)))
        self.policy = POLICY_REGISTRY.get("ppo")(cfg, manager.spec, 0)
        layout = partial(rollout_layout, opened_task(config(Guess, "ppo"), stack)[0], self.policy)
        self.source, self.layout = Collector(manager, self.policy), layout(2)
        parallel, launcher = ParallelConfig(collectors=collectors), ByHand(stack)
        self.supervisor = RoleSupervisor(parallel, launcher, "", 1 << 20, stack)
        self.remote = RemoteCollectors(self.supervisor, self.policy, plan_for(parallel, cfg, 2 * collectors), layout)
        for index in range(collectors):
            self.supervisor.roles.append(Role(f"collector {index}", Resources(), lambda _: b"", self.remote.receive))
        self.remote.roles, self.sockets = list(self.supervisor.roles), launcher.sockets
        self.supervisor.start()
        self.remote._give_credit()

    def answer(self, index=0):
        """The rollout that a collector would send for its next request, and its frames."""
        wait_until(lambda: self.remote.meanwhile() or self.sockets[index].poll(0), 5)  # as between updates
        request, rollout = Header.decode(self.sockets[index].recv_multipart()[0]), self.source.collect(ROWS)
        header = Header(kind="rollout", ticket=request.ticket, rows=ROWS)
        return rollout, [header.encode(), *self.layout.encode(rollout.with_durations().columns())]


@pytest.fixture
def stack():
    with ExitStack() as own:
        yield own


class Trap:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def with_header(frames, **fields):
    return [Header.decode(frames[0]).model_copy(update=fields).encode(), *frames[1:]]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda frames: [b""], "header has 0 bytes"),
        (lambda frames: [pickle.dumps(Trap())], "header is wrong"),
        (lambda frames: frames[:-1], "has 9 arrays, not 10"),
        (lambda frames: [frames[0], frames[1][:-1], *frames[2:]], "obs/obs has 84 bytes, not 96"),
        (lambda frames: [frames[0], frames[1] * np.float32("nan"), *frames[2:]], "obs/obs is not finite"),
        (lambda frames: [*frames[:2], frames[2] + 3, *frames[3:]], "action/choice is out of range"),
        (lambda frames: [*frames[:-2], b"\x02" * ROWS, frames[-1]], "done is neither true nor false"),
        (lambda frames: [*frames[:-1], 5 * frames[-1]], "duration is out of range"),
        (lambda frames: with_header(frames[:1] + [b""] * 9, rows=0), "has 0 rows"),
        (lambda frames: with_header(frames[:1] + [np.concatenate([x] * 9) for x in frames[1:]], rows=72), "72 rows"),
        (lambda frames: with_header(frames, ticket=99), "nobody asked for"),
        (lambda frames: with_header(frames, kind="scores"), "not a rollout"),
    ],
)
def test_a_bad_message_is_counted_and_dropped_with_its_sender_named(stack, spoil, words):
    bench = Bench(stack)
    rollout, frames = bench.answer()
    bench.sockets[0].send_multipart(spoil(frames))
    with pytest.warns(UserWarning, match=f"from collector 0 was dropped: .*{words}"):
        while not bench.supervisor.dropped:
            bench.supervisor.handle_messages(1)
    if not bench.supervisor.roles[0].tickets:  # the bad message used up its credit
        bench.remote._give_credit()
        rollout, frames = bench.answer()
    bench.sockets[0].send_multipart(frames)
    assert np.array_equal(bench.remote.collect(ROWS).obs["obs"], rollout.obs["obs"])
    assert bench.remote.totals()["parallel/dropped"] == 1 and not Path("unpickled").exists()


def test_credit_bounds_what_is_asked_and_an_old_rollout_is_left_out_without_linking_across_it(stack):
    bench = Bench(stack, collectors=2)
    bench.sockets[1].send_multipart(bench.answer(1)[1])
    bench.remote.collect(ROWS)
    late = bench.answer(1)[1]
    for _ in range(3):
        bench.sockets[0].send_multipart(bench.answer(0)[1])
        assert set(bench.remote.collect(ROWS).env_id) == {0, 1}
    assert not bench.sockets[1].poll(50)
    bench.sockets[1].send_multipart(late)
    while not bench.remote._queue:
        bench.supervisor.handle_messages(1)
    bench.sockets[0].send_multipart(bench.answer(0)[1])
    assert set(bench.remote.collect(ROWS).env_id) == {0, 1} and bench.remote.totals()["parallel/stale"] == 1
    rollout, frames = bench.answer(1)
    bench.sockets[1].send_multipart(frames)
    after_the_gap = bench.remote.collect(ROWS)
    assert not rollout.first[:2].any() and after_the_gap.first[:2].all() and set(after_the_gap.env_id) == {2, 3}


@pytest.mark.parametrize(("collecting_seconds", "is_asked_early"), [(0.0, True), (60.0, False)])
def test_collectors_wait_for_new_weights_if_learning_is_short_beside_collecting(
    stack, collecting_seconds, is_asked_early
):
    bench = Bench(stack, collectors=2)
    for index, socket in enumerate(bench.sockets):
        socket.send_multipart(with_header(bench.answer(index)[1], totals={"time/env": collecting_seconds}))
    bench.remote.collect(2 * ROWS)
    bench.remote.meanwhile()
    assert [bool(role.tickets) for role in bench.remote.roles] == [is_asked_early] * 2


def test_weights_arrive_whole_and_do_not_change_on_the_way(stack):
    sender, receiver = Bench(stack), Bench(stack)
    sender.policy.observe(rollout := sender.source.collect(ROWS))
    expected, frames = sender.policy.explore(rollout.obs, None)["output"], Weights(sender.policy).encode()
    sender.policy.optimiser.flat.zero_()
    Weights(receiver.policy).load(frames)
    assert np.array_equal(receiver.policy.explore(rollout.obs, None)["output"], expected)


@pytest.mark.parametrize("name", ALL)
def test_the_weights_that_are_sent_are_all_that_a_collector_needs_to_act_as_the_learner_does(name):
    with launched("base", [Aim if name in CONTINUOUS_ONLY else Guess] * 2) as manager:
        sender, receiver = (create_policy(quick(name) | dict(type=name), manager) for _ in range(2))
        rollout = Collector(manager, sender).collect(32, random=name not in GRADIENT)
    sender.observe(rollout)
    for weight in sender.parameters():
        torch.nn.init.normal_(weight)

    def actions(policy):
        actor = Actor(policy)
        return actor.choose(policy.act, rollout.obs, actor.first_state(len(rollout)))

    Weights(receiver).load(Weights(sender).encode())
    torch.testing.assert_close(actions(receiver), actions(sender))


def has_ipv6_loopback():
    try:
        system_socket.create_server(("::1", 0), family=system_socket.AF_INET6).close()
    except OSError:
        return False
    return True


needs_ipv6 = pytest.mark.skipif(not has_ipv6_loopback(), reason="this machine has no IPv6")


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("::1", marks=needs_ipv6)])
def test_over_tcp_a_peer_without_the_runs_keys_gets_no_hearing_and_no_weights(host, stack):
    socket, invitation = listen(host, 1000, stack)
    stack.callback((context := zmq.Context()).destroy, linger=0)
    keys = {"plain": None, "own keys": (invitation.keys[0], *zmq.curve_keypair()), "invited": invitation.keys}
    peers = {name: replace(invitation, keys=own).connect(context, name) for name, own in keys.items()}
    for peer in peers.values():
        peer.send(b"hello", zmq.NOBLOCK)
    assert socket.poll(5000) and socket.recv_multipart() == [b"invited", b"hello"]
    time.sleep(0.3)
    for name in peers:
        socket.send_multipart([name.encode(), b"weights"])
    assert [name for name, peer in peers.items() if peer.poll(300)] == ["invited"] and not socket.poll(0)
    assert invitation.keys[2].decode() not in repr(invitation)


@pytest.mark.slow
@needs_ipv6
def test_collectors_and_learners_meet_at_an_ipv6_address(monkeypatch):
    fork_roles(monkeypatch)
    parallel = dict(host="[::1]", collectors=1, learners=2)
    parallel_pipeline(config(Guess, "ppo", 256, parallel=parallel, policy_keys=dict(compile=False)))
    assert result()["env_step"] >= 256 and result()["train_iter"] > 0


@pytest.mark.posix
def test_a_local_socket_is_private(stack):
    folder = Path(listen(None, 1000, stack)[1].endpoint.removeprefix("ipc://")).parent
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("parallel", "words"),
    [
        (dict(collectors=3), "n_sample is 128, which does not divide.*first to 126 or 129, or the second to 2 or 4"),
        (dict(learners=3), "batch_size is 64.*first to 63 or 66, or the second to 2 or 4"),
        (dict(collectors=8), "at most 4 collectors, or at least 8 envs"),
        (dict(host="0.0.0.0"), "only on loopback"),
        (dict(host="::"), "only on loopback"),
        (dict(host="127.example"), "only on loopback"),
        (dict(host="0.0.0.0", launcher="ray"), "give its own address"),
        (dict(address="auto"), "are for launcher='ray'"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(parallel, words):
    with pytest.raises(ConfigError, match=words):
        parallel_pipeline(config(Guess, "ppo", parallel=parallel))
    assert not Path("run").exists()
