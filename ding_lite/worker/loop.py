"""The one loop: collect, store, learn, evaluate."""

from collections.abc import Mapping
from typing import Any

from ding_lite.policy.base import Policy
from ding_lite.utils.notices import notify
from ding_lite.worker.callbacks import Hook, Run
from ding_lite.worker.collector import Collecting
from ding_lite.worker.evaluator import EvalRunner
from ding_lite.worker.journal import Journal
from ding_lite.worker.learner import Learner, as_numbers

_WARM_UP_CHUNK = 2000
LONGEST_COLLECTION = 50_000  # for an algorithm that counts episodes, in case they do not end


class Loop:
    def __init__(
        self,
        policy: Policy,
        collector: Collecting | None,
        learner: Learner,
        eval_runner: EvalRunner,
        journal: Journal,
        stop_value: float | None,
        hooks: Mapping[str, list[Hook]],
    ) -> None:
        self._collector, self._learner, self._eval_runner, self._journal = collector, learner, eval_runner, journal
        self._cfg, self._clock, self._history = policy.cfg, policy.clock, journal.history
        self._stop_value, self._hooks, self._run = stop_value, hooks, Run(policy, journal.run_dir)
        self._n_episode = getattr(policy.cfg.collect, "n_episode", float("inf"))
        self._policy, self._examining = policy, False
        self._examined: dict[str, Any] | None = None  # the snapshot that a lagging eval_runner has, or had last

    def run(self) -> str:
        """Train until there is a reason to stop, and return it."""
        clock, hooks = self._clock, self._hooks
        # A resumed run may have lost its best checkpoint, or have been stopped during an evaluation.
        if self._history.best_eval_value is None or (self._learner.feed.ended_a_round and self._evaluation_is_due()):
            self._evaluate(begin=True, wait=False)
        while not (reason := self._reason_to_stop()):
            if self._collector:
                self._collect(self._collector)
            for metrics in () if self._run.stopping else self._learner.updates():
                if self._collector:
                    self._collector.meanwhile()
                for hook in hooks["after_update"]:
                    hook(self._run, as_numbers(metrics))
                if self._run.stopping or clock.train_iter == clock.max_train_iter:
                    break
            self._evaluate(begin=self._evaluation_is_due(), wait=False)
            self._journal.keep_up()
        self._learner.finish()
        self._evaluate_the_final_weights()
        self._mention_what_never_happened()
        return "stop_value" if self._examined and self.reached_stop_value else reason

    @property
    def reached_stop_value(self) -> bool:
        value, trained = self._history.eval_value, self._history.eval_train_iter > 0 and not self._history.eval_is_blank
        return trained and self._stop_value is not None and value is not None and value >= self._stop_value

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
        return None

    def _collect(self, collector: Collecting) -> None:
        warming_up = self._clock.env_step < self._learner.feed.warm_up
        rollout = collector.collect(self._collection_size(warming_up), warming_up, self._n_episode)
        self._learner.store(rollout)
        for hook in self._hooks["after_collect"]:
            hook(self._run, {"collect/steps": len(rollout), "collect/reward_mean": float(rollout.reward.mean())})

    def _collection_size(self, warming_up: bool) -> int:
        clock, size = self._clock, getattr(self._cfg.collect, "n_sample", LONGEST_COLLECTION) * self._cfg.sample_steps
        if warming_up:
            size = min(self._learner.feed.warm_up - clock.env_step, _WARM_UP_CHUNK)
        left = (clock.max_env_step or float("inf")) - clock.env_step
        # A small remainder joins the collection before it: many epochs on a sliver of data would harm the policy.
        return int(left) if left < size * (1 if warming_up else 1.5) else size

    def _evaluation_is_due(self) -> bool:
        clock, history, every = self._clock, self._history, self._cfg.eval.evaluator.eval_freq
        if every or clock.train_iter == history.eval_train_iter:
            return clock.train_iter - history.eval_train_iter >= (every or 1)
        if not self._collector:
            gap = max(min(1000, (clock.max_train_iter or float("inf")) / 10), clock.train_iter / 20)
            return clock.train_iter - history.eval_train_iter >= gap
        gap = max(min(5000, (clock.max_env_step or float("inf")) / 10), clock.env_step / 20)
        return clock.env_step - history.eval_env_step >= gap

    def _evaluate(self, begin: bool, wait: bool) -> None:
        """Begin an evaluation unless one is under way, and record the one that has ended."""
        if begin and not self._examining:
            self._examining, self._examined = True, self._journal.snapshot() if self._eval_runner.lags else None
            self._eval_runner.begin()
        if self._examining and (evaluation := self._eval_runner.result(wait)):
            self._examining = False
            line = self._journal.record_evaluation(evaluation, self._examined)
            for hook in self._hooks["after_evaluation"]:
                with self._journal.showing(self._examined):
                    hook(self._run, dict(line))

    def _evaluate_the_final_weights(self) -> None:
        self._evaluate(begin=False, wait=True)
        history, clock = self._history, self._clock
        if self._examined and self.reached_stop_value:
            self._policy.load_state_dict(self._examined["policy"])  # the run ends with the weights that reached it
        elif (history.eval_env_step, history.eval_train_iter) != (clock.env_step, clock.train_iter):
            self._evaluate(begin=True, wait=True)

    def _mention_what_never_happened(self) -> None:
        if self._clock.train_iter == 0 and not self._run.stopping:
            notify(
                f"The run ended after {self._clock.env_step:,} env steps with no gradient step. Learning needs "
                f"{self._learner.feed.warm_up:,} steps of warm-up (policy.random_collect_size), and a whole batch."
            )
        if self._collector and (keys := self._collector.unseen_info_keys()):
            notify(f"env.manager.info_keys has {keys}, which never appeared in an info.")
