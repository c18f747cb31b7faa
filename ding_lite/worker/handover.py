"""Starting one algorithm from another's policy, whose weights do not fit it. See docs/offline.md."""

import math
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter

import numpy as np
from torch import nn

from ding_lite.data.rollout import Rollout
from ding_lite.envs.contract.layout import Arrays
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.base import Metrics
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.distillation import FIRST_SMOOTHING, Distillation, ImitationRegulariser, actions_of
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import HANDOVER_LOG_SIGMA
from ding_lite.rl_utils.returns import discounted_sum
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import inform, notify
from ding_lite.worker.collector import Collector
from ding_lite.worker.learner import Learner
from ding_lite.worker.replay_source import ReplaySource

_MOST_STEPS, _SHARE_OF_THE_RUN = 10_000, 0.2
_ROUNDS = 4
_STEPS_FOR_A_LESSON = 5  # env steps for each gradient step of imitation
_FEWEST_LESSONS = 200  # in a round
_CRITIC_PASSES = 4  # over on-policy data; each carries the values further back
_REPLAYED_UPDATES = 2000
_TARGET_PERIOD = 20  # gradient steps; under a fixed actor, the usual lag would only delay distant rewards
_REGULARISED_UNTIL = 4  # times the steps of the handover


def handover_steps(student: Policy) -> int:
    limit, given = student.clock.max_env_step or np.inf, student.cfg.learn.learner.hook.handover_steps
    least = student.plan.batch_size if isinstance(student.plan.source, Replay) else 1  # or no values could be fitted
    if given and given < least:
        raise ConfigError(
            f"policy.learn.learner.hook.handover_steps is {given}, but the values are fitted in batches of {least}. "
            "Give it at least that many."
        )
    usual = max(least, min(_MOST_STEPS, _SHARE_OF_THE_RUN * limit))
    return math.ceil(min(given or usual, limit))


def has_lost_the_skill(teachers_returns: np.ndarray, students_returns: np.ndarray) -> bool:
    """Whether the student's mean return is lower by more than half the teacher's, and by more than its deviation."""
    if not (len(teachers_returns) and len(students_returns)):
        return False
    tolerance = max(abs(teachers_returns.mean()) / 2, teachers_returns.std())
    return bool(students_returns.mean() < teachers_returns.mean() - tolerance)


class Handover:
    """The student's actor imitates the teacher, and then waits while its critic is fitted.

    The teacher plays the first round. The student plays the others, and is told what the teacher would have done, so
    that it learns to recover from its own mistakes (DAgger, Ross et al. 2011). An off-policy student follows its critic
    wherever that errs, so an `ImitationRegulariser` holds it near the teacher for a while.

    The student also learns to explore. Where one slip spoils a long episode, it would then never see the teacher's
    return, and would unlearn the skill. So it explores less after each round in which it has lost that return.
    """

    def __init__(self, teacher: Policy, learner: Learner, deadline: float) -> None:
        student = learner.policy
        assert isinstance(student, Policy)
        self._teacher, self._student, self._learner, self._deadline = teacher, student, learner, deadline
        log_sigma = dict(student.cfg.model).get("init_log_sigma", HANDOVER_LOG_SIGMA)
        self._may_narrow_spread = log_sigma == HANDOVER_LOG_SIGMA  # any other is the user's choice
        self._lessons = Distillation(student, FIRST_SMOOTHING, math.exp(log_sigma))
        self._rollouts: list[Rollout] = []
        self._first_valued_round = 1  # the rounds before it were played by the teacher, or with more exploration

    def run(self, envs: EnvManager, see: Callable[[Rollout], None]) -> None:
        """Imitate the teacher, and then fit the critic.

        The handover's env steps count towards the run's, and its gradient steps do not. `see` gets each rollout.
        """
        student, clock = self._student, self._student.clock
        usual, most_updates = student.compiler, clock.max_train_iter
        student.compiler = usual.sibling()  # what is compiled for a frozen actor must not be used later
        clock.max_train_iter = None  # or the schedules would follow these updates
        self._imitate(envs, see)
        self._fit_the_critic()
        for optimiser in student.optimisers:
            optimiser.check()
            optimiser.forget_gradients()
        if isinstance(self._learner.source, ReplaySource):
            self._learner.source.make_due(0)
            span = clock.env_step, _REGULARISED_UNTIL * clock.env_step
            self._learner.regulariser = ImitationRegulariser(student, self._lessons.state(), *span)
        self._report()
        student.compiler, clock.max_train_iter, clock.train_iter, clock.collects = usual, most_updates, 0, 0

    def _report(self) -> None:
        clock, name = self._student.clock, self._student.cfg.type
        fitted = f", and its values were fitted in {clock.train_iter:,} gradient steps" if clock.train_iter else ""
        inform(f"After {clock.env_step:,} env steps, {name} {self._lessons.agreement()}{fitted}.")
        if perf_counter() > self._deadline:
            notify("max_seconds cut the handover short, and resuming will not finish it. Start again with more time.")
        if clock.env_step >= (clock.max_env_step or math.inf):
            inform("The handover has used all of the run's env steps. Lower handover_steps to go on learning after it.")

    def _imitate(self, envs: EnvManager, see: Callable[[Rollout], None]) -> None:
        student, steps = self._student, math.ceil(handover_steps(self._student) / _ROUNDS)
        collector = Collector(envs, student, choose=self._choose)
        collector.deadline = self._deadline
        rewards: list[Rollout] = []
        for done in range(_ROUNDS):
            inform(f"Handover: imitating, round {done + 1} of {_ROUNDS}.")
            rollout = collector.collect(steps)
            see(rollout)
            rewards.append(replace(rollout, obs={}, action={}, next_obs={}))
            if done and has_lost_the_skill(_returns(rewards[:1]), _returns(rewards[self._first_valued_round :])):
                self._explore_less()
                self._first_valued_round = done + 1
            self._rollouts.append(self._learner.store(rollout))
            self._lessons.add(rollout.obs, actions_of(self._teacher, rollout.obs))
            for _ in range(max(_FEWEST_LESSONS, steps // _STEPS_FOR_A_LESSON)):
                if perf_counter() > self._deadline:
                    return
                self._lessons.step()
        self._lessons.update_targets()

    def _explore_less(self) -> None:
        lessons = self._lessons
        lessons.smoothing /= 4
        if lessons.spread and self._may_narrow_spread:
            lessons.spread /= 2

    def _choose(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """The teacher's action in the first round, with what the student notes beside it, and later the student's."""
        action = self._student.explore(obs, state)
        return action if self._rollouts else action | self._teacher.act(obs, state)

    def _fit_the_critic(self) -> None:
        """Train the student's values on the handover's data, with its actor frozen.

        Where the values are the actor, as in Q-learning, each step on them is followed by one of imitation.
        """
        lessons, clock = self._lessons, self._student.clock
        inform("Handover: fitting the values.")
        with _only_learning(self._student, lessons.critic_weights or lessons.actor_weights):
            for _ in self._updates():
                if not lessons.critic_weights:
                    lessons.step()
                elif clock.train_iter % _TARGET_PERIOD == 0:
                    lessons.update_targets()
                if perf_counter() > self._deadline:
                    return

    def _updates(self) -> Iterator[Metrics]:
        learner, source = self._learner, self._learner.source
        if isinstance(source, ReplaySource):
            source.make_due(_REPLAYED_UPDATES)
            yield from learner.updates()
            return
        source.batches()  # which drops what is waiting, since the teacher's round is not the student's to value
        for _ in range(_CRITIC_PASSES if self._lessons.critic_weights else 0):
            for rollout in self._rollouts[min(self._first_valued_round, _ROUNDS - 1) :]:
                source.add(rollout)
            yield from learner.updates()


def _returns(rollouts: list[Rollout]) -> np.ndarray:
    """The return of each episode that begins and ends within these consecutive rollouts."""
    rows = Rollout.joined(rollouts)
    began_here = discounted_sum(rows.first, 1.0, rows.predecessor) > 0
    return np.asarray(discounted_sum(rows.reward, 1.0, rows.predecessor)[rows.done & began_here])


@contextmanager
def _only_learning(policy: Policy, weights: Set[nn.Parameter]) -> Iterator[None]:
    held = [weight for weight in policy.parameters() if weight.requires_grad and weight not in weights]
    for weight in held:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in held:
            weight.requires_grad_(True)
