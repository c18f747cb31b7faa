"""The one loop: collect, store, learn, evaluate."""

from contextlib import closing
from math import inf
from time import perf_counter

from ding_lite.experiment.checkpoint import Checkpoint
from ding_lite.policy.data_plan import Collection
from ding_lite.utils.means import means_of
from ding_lite.utils.notices import inform, notify
from ding_lite.worker.callbacks import Callbacks
from ding_lite.worker.checkpointer import Checkpointer
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluation import EvalRequest, Evaluation
from ding_lite.worker.evaluator import UNTRAINED_STEP_LIMIT
from ding_lite.worker.limits import check_costs_are_given, check_episodes_end
from ding_lite.worker.run_logger import RunLogger, Workers
from ding_lite.worker.task import Task
from ding_lite.worker.training_sample import TrainingSample

_TRAINING = EvalRequest()
_WARM_UP_CHUNK = 2000
_MOST_STEPS_AT_FIRST, _MOST_UPDATES_AT_FIRST = 5000, 1000  # between two evaluations; the second is for offline runs
_EVALUATION_SHARE = 0.1  # of the training between two evaluations
_GAPS_UNDER_LIMITS = 0.25
_STEPS_TO_SHOW_A_COST = 2000
_STEPS_FOR_AN_UPDATE = 10  # env steps that cost about as much as a gradient step


class Loop:
    def __init__(
        self,
        workers: Workers,
        task: Task,
        logger: RunLogger,
        checkpointer: Checkpointer,
        callbacks: Callbacks,
        sample: TrainingSample,
    ) -> None:
        self._collector, self._learner, self._eval_runner = workers
        self._task = task
        self._logger = logger
        self._checkpointer = checkpointer
        self._callbacks = callbacks
        self._sample = sample
        self._policy = workers.learner.policy
        self._clock = self._policy.clock
        self._history = logger.history
        self._deadline = logger.time.deadline
        if self._collector:
            self._collector.deadline = self._deadline
        self._began_at_its_end = self._clock.fraction == 1
        self._is_new, self._first_step = not self._clock.train_iter, self._clock.env_step
        self._is_evaluating = False
        self._episodes_when_evaluated = 0  # the training episodes that had ended by the latest evaluation
        self._evaluated: Checkpoint | None = None  # the snapshot that a lagging evaluator has, or had last

    def run(self) -> str:
        """Train until there is a reason to stop, and return it."""
        self._evaluate_at_the_start()
        while not (reason := self._reason_to_stop()):
            self._clock.time_fraction = self._logger.time_fraction()
            if self._collector and self._policy.plan.collection:
                self._collect(self._collector, self._policy.plan.collection)
            if not self._is_ending():
                self._learn()
            self._evaluate(begin=self._evaluation_is_due(), wait=False)
            self._logger.log_if_due()
            self._checkpointer.save_if_due()
        self._learner.finish()
        self._evaluate_the_final_weights()
        self._mention_what_never_happened()
        return "stop_value" if self._evaluated and self.reached_stop_value else reason

    @property
    def reached_stop_value(self) -> bool:
        """Whether weights that this run has trained have reached `env.stop_value`."""
        history, stop_value = self._history, self._task.stop_value
        if stop_value is None or history.eval_value is None or not history.eval_train_iter:
            return False
        return self._task.ranking.may_stop(history.eval_ranked) and history.eval_value >= stop_value

    def _reason_to_stop(self) -> str | None:
        clock = self._clock
        if self.reached_stop_value:
            return "stop_value"
        if self._callbacks.run.stopping:
            return "callback"
        if clock.max_env_step is not None and clock.env_step >= clock.max_env_step:
            return "max_env_step"
        if clock.max_train_iter is not None and clock.train_iter >= clock.max_train_iter:
            return "max_train_iter"
        return "max_seconds" if perf_counter() >= self._deadline else None

    def _is_ending(self) -> bool:
        return self._callbacks.run.stopping or perf_counter() >= self._deadline

    def _collect(self, collector: Collecting, collection: Collection) -> None:
        clock = self._clock
        is_warming_up = clock.env_step < collection.warm_up
        size = min(collection.warm_up - clock.env_step, _WARM_UP_CHUNK) if is_warming_up else collection.steps
        # A small remainder joins the collection before it: many epochs on a sliver of data would harm the policy.
        largest = size if is_warming_up else 1.5 * size
        if clock.max_env_step is not None and clock.max_env_step - clock.env_step < largest:
            size = clock.max_env_step - clock.env_step
        # Callbacks get the means of this round alone, and the next line of metrics those since the last line.
        since_the_last_line = collector.means.take_sums()
        rollout = collector.collect(size, is_warming_up, collection.episodes)
        of_this_round = collector.means.take_sums()
        collector.means.add_sums(since_the_last_line)
        collector.means.add_sums(of_this_round)
        self._learner.store(rollout)
        self._sample.see(rollout)
        if (
            self._task.limits
            and self._is_new
            and clock.env_step >= min(_STEPS_TO_SHOW_A_COST, clock.max_env_step or inf)
        ):
            check_costs_are_given(self._task.limits, collector.unseen_info_keys(), self._task.name)
        for hook in self._callbacks.hooks.after_collect:
            sizes = {"collect/steps": len(rollout), "collect/reward_mean": float(rollout.reward.mean())}
            hook(self._callbacks.run, sizes | means_of(of_this_round))

    def _learn(self) -> None:
        with closing(self._learner.updates(each=bool(self._callbacks.hooks.after_update))) as updates:
            for metrics in updates:
                if self._collector:
                    self._collector.meanwhile()
                for hook in self._callbacks.hooks.after_update:
                    hook(self._callbacks.run, self._learner.numbers(metrics))
                if self._is_ending() or self._clock.train_iter == self._clock.max_train_iter:
                    break

    def _evaluation_is_due(self) -> bool:
        """Whether to evaluate now. This follows counts and never time, so that one seed gives one run.

        Without `eval_freq`, that is after the usual gap. A costly evaluation waits longer, up to a tenth of the run.
        """
        clock, history, every = self._clock, self._history, self._policy.cfg.eval.evaluator.eval_freq
        steps, updates = clock.env_step - history.eval_env_step, clock.train_iter - history.eval_train_iter
        if every or not updates:
            return updates >= (every or 1)
        # An evaluation resets the envs that it borrows, so training must first see an episode to its end.
        an_episode_has_ended = self._collector is not None and self._collector.episodes > self._episodes_when_evaluated
        if self._task.lends_envs and self._collector and not an_episode_has_ended and steps <= 2 * history.eval_steps:
            return False
        step_limit, update_limit = clock.max_env_step or inf, clock.max_train_iter or inf
        if self._collector:
            gaps = steps / _usual_gap(clock.env_step, step_limit, _MOST_STEPS_AT_FIRST)
        else:
            gaps = updates / _usual_gap(clock.train_iter, update_limit, _MOST_UPDATES_AT_FIRST)
        # With a stop value, to evaluate later would be to stop later.
        may_wait = self._task.stop_value is None and steps < step_limit / 10 and updates < update_limit / 10
        is_costly = history.eval_steps > _EVALUATION_SHARE * (steps + _STEPS_FOR_AN_UPDATE * updates)
        if self._task.limits and not is_costly:  # costs swing about their limits, and the best weights are close below
            return gaps >= _GAPS_UNDER_LIMITS
        return gaps >= 1 and not (may_wait and is_costly)

    def _evaluate_at_the_start(self) -> None:
        history = self._history
        is_untrained = not (history.is_trained or self._clock.train_iter)
        lacks_a_best = history.is_trained and history.best_eval_value is None  # loaded weights, or ckpt_best is lost
        was_stopped_while_evaluating = self._learner.source.ended_a_round and self._evaluation_is_due()
        if is_untrained and history.eval_value is None and not history.eval_steps:
            self._evaluate(begin=True, wait=False, request=EvalRequest("untrained"))
        elif lacks_a_best or was_stopped_while_evaluating:
            self._evaluate(begin=True, wait=False)

    def _evaluate(self, begin: bool, wait: bool, request: EvalRequest = _TRAINING) -> None:
        """Begin an evaluation unless one is under way, and record the one that has ended."""
        if begin and not self._is_evaluating:
            self._is_evaluating = True
            self._evaluated = self._checkpointer.snapshot() if self._eval_runner.lags else None
            for transform in self._policy.active_transforms():
                transform.begin_evaluation()
            self._eval_runner.begin(request)
        evaluation = self._eval_runner.result(wait) if self._is_evaluating else None
        if evaluation is not None:
            self._is_evaluating = False
            self._episodes_when_evaluated = self._collector.episodes if self._collector else 0
            self._record(evaluation)

    def _record(self, evaluation: Evaluation) -> None:
        if not evaluation.scores:
            inform(f"The untrained policy is not scored, since an episode passed {UNTRAINED_STEP_LIMIT:,} steps.")
            self._checkpointer.record_giving_up(evaluation)
            return
        if self._task.limits and self._collector and not self._collector.episodes:
            check_episodes_end(evaluation, (self._clock.env_step - self._first_step) // self._task.env_num)
        for transform in self._policy.active_transforms():
            transform.see_evaluation(evaluation.other_metrics)
        line = self._checkpointer.record_evaluation(evaluation, self._evaluated)
        for hook in self._callbacks.hooks.after_evaluation:
            with self._checkpointer.using_weights(self._evaluated.policy if self._evaluated else None):
                hook(self._callbacks.run, dict(line))
        if self._logger.users_values:
            self._logger.log({})  # which joins the evaluation's line

    def _evaluate_the_final_weights(self) -> None:
        self._evaluate(begin=False, wait=True)
        history, clock = self._history, self._clock
        if self._evaluated and self.reached_stop_value:
            self._policy.load_state_dict(self._evaluated.policy)  # the run ends with the weights that reached it
        elif history.eval_value is None or history.position != (clock.env_step, clock.train_iter):
            self._evaluate(begin=True, wait=True)

    def _mention_what_never_happened(self) -> None:
        if self._clock.train_iter == 0 and not self._callbacks.run.stopping and not self._began_at_its_end:
            notify(
                f"The run ended after {self._clock.env_step:,} env steps with no gradient step. Learning needs "
                f"{self._policy.plan.warm_up:,} steps of warm-up (policy.random_collect_size), and a whole batch."
            )
        unseen = self._collector.unseen_info_keys() if self._collector else []
        if keys := [key for key in unseen if key not in self._task.limits]:
            notify(f"env.manager.info_keys has {keys}, which never appeared in an info.")


def _usual_gap(done: int, limit: float, most_at_first: int) -> float:
    """The steps between two evaluations: a tenth of the run or `most_at_first`, and later 5% of the steps so far."""
    return max(min(most_at_first, limit / 10), done / 20)
