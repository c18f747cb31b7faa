"""The one loop: collect, store, learn, evaluate."""

from collections.abc import Callable, Mapping
from contextlib import closing
from math import inf
from time import perf_counter
from typing import Any

from ding_lite.data.rollout import Rollout
from ding_lite.policy.data_plan import Collection
from ding_lite.utils.means import means_of
from ding_lite.utils.notices import inform, notify
from ding_lite.worker.callbacks import Hook, Run
from ding_lite.worker.checkpointer import Checkpointer
from ding_lite.worker.choosing import Choice, Chooser
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluation import FAILED, EvalRequest, Evaluation, is_blank
from ding_lite.worker.evaluator import UNTRAINED_STEP_LIMIT
from ding_lite.worker.placement import Workers
from ding_lite.worker.run_logger import RunLogger

_TRAINING = EvalRequest()
_WARM_UP_CHUNK = 2000
_EVALUATION_SHARE = 0.1  # of the training between two evaluations
_STEPS_FOR_AN_UPDATE = 10  # env steps that cost about as much as a gradient step


class Loop:
    def __init__(
        self,
        workers: Workers,
        logger: RunLogger,
        checkpointer: Checkpointer,
        stop_value: float | None,
        hooks: Mapping[str, list[Hook]],
        run: Run,
        see_rollout: Callable[[Rollout], None],
        lends_envs: bool,
    ) -> None:
        self._collector, self._learner, self._eval_runner = workers
        self._policy, self._clock, self._history = workers.learner.policy, workers.learner.policy.clock, logger.history
        self.logger, self.checkpointer = logger, checkpointer
        self._stop_value, self._hooks, self._run, self._evaluating = stop_value, hooks, run, False
        self._see_rollout, self._deadline = see_rollout, logger.deadline
        if self._collector:
            self._collector.deadline = self._deadline
        self._lends_envs, self._episodes_when_evaluated = lends_envs, 0
        self._began_at_its_end = self._clock.fraction == 1
        self._evaluated: dict[str, Any] | None = None  # the snapshot that a lagging evaluator has, or had last

    def run(self) -> str:
        """Train until there is a reason to stop, and return it."""
        self._evaluate_at_the_start()
        while not (reason := self._reason_to_stop()):
            if self._collector and self._policy.plan.collection:
                self._collect(self._collector, self._policy.plan.collection)
            if not self._is_ending():
                self._learn()
            self._evaluate(begin=self._evaluation_is_due(), wait=False)
            self.logger.log_if_due()
            self.checkpointer.save_if_due()
        self._learner.finish()
        self._evaluate_the_final_weights()
        self._mention_what_never_happened()
        return "stop_value" if self._evaluated and self.reached_stop_value else reason

    def choose(self, episodes: int, trusts_the_best: bool) -> Choice | None:
        """The run's one policy, once `run` has returned and the last weights are saved."""
        return Chooser(self.checkpointer, self._history, self._eval_runner, episodes).choose(trusts_the_best)

    @property
    def reached_stop_value(self) -> bool:
        """By weights that this run has trained, in an evaluation with a real score for every episode."""
        history = self._history
        if self._stop_value is None or history.eval_value is None or not history.eval_train_iter:
            return False
        is_whole = not is_blank(history.eval_ranked) and FAILED not in history.eval_ranked
        return is_whole and history.eval_value >= self._stop_value

    def _reason_to_stop(self) -> str | None:
        clock = self._clock
        if self.reached_stop_value:
            return "stop_value"
        if self._run.stopping:
            return "callback"
        if clock.max_env_step is not None and clock.env_step >= clock.max_env_step:
            return "max_env_step"
        if clock.max_train_iter is not None and clock.train_iter >= clock.max_train_iter:
            return "max_train_iter"
        return "max_seconds" if perf_counter() >= self._deadline else None

    def _is_ending(self) -> bool:
        return self._run.stopping or perf_counter() >= self._deadline

    def _collect(self, collector: Collecting, collection: Collection) -> None:
        clock, warming_up = self._clock, self._clock.env_step < collection.warm_up
        size = min(collection.warm_up - clock.env_step, _WARM_UP_CHUNK) if warming_up else collection.steps
        left = (clock.max_env_step or inf) - clock.env_step
        # A small remainder joins the collection before it: many epochs on a sliver of data would harm the policy.
        size = int(left) if left < size * (1 if warming_up else 1.5) else size
        since_the_last_line = collector.means.take_sums()
        rollout = collector.collect(size, warming_up, collection.episodes)
        of_this_round = collector.means.take_sums()
        collector.means.add_sums(since_the_last_line)
        collector.means.add_sums(of_this_round)
        self._learner.store(rollout)
        self._see_rollout(rollout)
        for hook in self._hooks["after_collect"]:
            sizes = {"collect/steps": len(rollout), "collect/reward_mean": float(rollout.reward.mean())}
            hook(self._run, sizes | means_of(of_this_round))

    def _learn(self) -> None:
        with closing(self._learner.updates()) as updates:
            for metrics in updates:
                if self._collector:
                    self._collector.meanwhile()
                for hook in self._hooks["after_update"]:
                    hook(self._run, self._learner.numbers(metrics))
                if self._is_ending() or self._clock.train_iter == self._clock.max_train_iter:
                    break

    def _evaluation_is_due(self) -> bool:
        """By counts, never by time, so that one seed gives one run."""
        clock, history, every = self._clock, self._history, self._policy.cfg.eval.evaluator.eval_freq
        steps, updates = clock.env_step - history.eval_env_step, clock.train_iter - history.eval_train_iter
        if every or not updates:
            return updates >= (every or 1)
        # An evaluation resets the envs that it borrows, so training must first see an episode to its end.
        has_ended_one = self._collector is not None and self._collector.episodes > self._episodes_when_evaluated
        if self._lends_envs and self._collector and not has_ended_one and steps <= 2 * history.eval_steps:
            return False
        step_limit, update_limit = clock.max_env_step or inf, clock.max_train_iter or inf
        if self._collector:
            is_due = steps >= max(min(5000, step_limit / 10), clock.env_step / 20)
        else:
            is_due = updates >= max(min(1000, update_limit / 10), clock.train_iter / 20)
        # With a stop value, to evaluate later would be to stop later.
        may_wait = self._stop_value is None and steps < step_limit / 10 and updates < update_limit / 10
        is_costly = history.eval_steps > _EVALUATION_SHARE * (steps + _STEPS_FOR_AN_UPDATE * updates)
        return is_due and not (may_wait and is_costly)

    def _evaluate_at_the_start(self) -> None:
        history = self._history
        is_untrained = not (history.is_trained or self._clock.train_iter)
        lacks_a_best = history.is_trained and history.best_eval_value is None  # loaded weights, or ckpt_best is lost
        was_stopped_in_one = self._learner.source.ended_a_round and self._evaluation_is_due()
        if is_untrained and history.eval_value is None and not history.eval_steps:
            self._evaluate(begin=True, wait=False, request=EvalRequest("untrained"))
        elif lacks_a_best or was_stopped_in_one:
            self._evaluate(begin=True, wait=False)

    def _evaluate(self, begin: bool, wait: bool, request: EvalRequest = _TRAINING) -> None:
        """Begin an evaluation unless one is under way, and record the one that has ended."""
        if begin and not self._evaluating:
            self._evaluating, self._evaluated = True, self.checkpointer.snapshot() if self._eval_runner.lags else None
            self._eval_runner.begin(request)
        if self._evaluating and (evaluation := self._eval_runner.result(wait)):
            self._evaluating, self._episodes_when_evaluated = False, self._collector.episodes if self._collector else 0
            self._record(evaluation)

    def _record(self, evaluation: Evaluation) -> None:
        if not evaluation.scores:
            inform(f"The untrained policy is not scored, since an episode passed {UNTRAINED_STEP_LIMIT:,} steps.")
            self.checkpointer.record_giving_up(evaluation)
            return
        line = self.checkpointer.record_evaluation(evaluation, self._evaluated)
        for hook in self._hooks["after_evaluation"]:
            with self.checkpointer.showing(self._evaluated["policy"] if self._evaluated else None):
                hook(self._run, dict(line))
        if self.logger.users_values:
            self.logger.log({})  # which joins the evaluation's line

    def _evaluate_the_final_weights(self) -> None:
        self._evaluate(begin=False, wait=True)
        history, clock = self._history, self._clock
        if self._evaluated and self.reached_stop_value:
            self._policy.load_state_dict(self._evaluated["policy"])  # the run ends with the weights that reached it
        elif history.eval_value is None or history.position != (clock.env_step, clock.train_iter):
            self._evaluate(begin=True, wait=True)

    def _mention_what_never_happened(self) -> None:
        if self._clock.train_iter == 0 and not self._run.stopping and not self._began_at_its_end:
            notify(
                f"The run ended after {self._clock.env_step:,} env steps with no gradient step. Learning needs "
                f"{self._policy.plan.warm_up:,} steps of warm-up (policy.random_collect_size), and a whole batch."
            )
        if self._collector and (keys := self._collector.unseen_info_keys()):
            notify(f"env.manager.info_keys has {keys}, which never appeared in an info.")
