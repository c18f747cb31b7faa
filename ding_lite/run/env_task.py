"""What a run learns from, and the policy and workers for it. Each process of a run builds its own."""

from contextlib import ExitStack
from typing import Any, NamedTuple

from torch import nn

from ding_lite.engine.threads import torch_threads
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.contract.masks import MaskSearch
from ding_lite.envs.manager.base import EnvManager
from ding_lite.policy.base import Policy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.experiment import Experiment
from ding_lite.run.loading import new_policy
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators
from ding_lite.worker.batch_sources import BatchSource
from ding_lite.worker.collector import Collector
from ding_lite.worker.evaluator import Evaluator, evaluation_seeds
from ding_lite.worker.learner import feed_for


class Share(NamedTuple):
    """One collector's part of the training envs. `stream` sets its seeds apart from the other collectors'."""

    envs: slice = slice(None)
    stream: tuple[int, ...] = ()


class EnvTask:
    """Open the envs that this process needs, then make the policy, then the workers. `stack` closes the envs."""

    def __init__(self, experiment: Experiment, model: nn.Module | None, dynamic_seed: bool, stack: ExitStack) -> None:
        self._experiment, self._model, self._dynamic_seed, self._stack = experiment, model, dynamic_seed, stack
        self._setup, self._seed = experiment.env, experiment.run.seed
        self._managers: list[EnvManager] = []
        self.env_num, self.most_scores = self._setup.cfg.collector_env_num, self._setup.cfg.n_evaluator_episode
        self.eval_seeds = evaluation_seeds(self._seed, self._setup.cfg.n_evaluator_episode)
        self._known: EnvSpec | None = None
        self._mask_search: MaskSearch | None = None
        self._training_seed = 0

    def follow(self, spec: Any, is_new_run: bool = False) -> None:
        """Before opening envs: read them as the policy of this spec did. A new run may gain or lose a mask."""
        if isinstance(spec, EnvSpec):
            self._known, self._mask_search = spec, None if is_new_run else spec.mask_search

    def open_training(self, env_step: int, share: Share) -> None:
        # A resumed run must not replay its first episodes, so the step count goes into the seed.
        seed = derive_seed(self._seed, Stream.COLLECTOR, env_step * self._dynamic_seed, *share.stream)
        manager = self._setup.collector_manager(share.envs)
        manager.mask_search = self._mask_search or "reset"
        self._launch(manager, seed, self._dynamic_seed)
        self._training_seed = seed

    def open_evaluation(self, most: int | None = None) -> None:
        """A learner opens one such env, to learn the env's layout."""
        manager = self._setup.evaluator_manager(self._managers[0] if self._managers else None, most)
        has_mask = self._managers and self._managers[0].spec.obs.has_outside_mask
        manager.mask_search = self._mask_search or ("always" if has_mask else "step")
        manager.gives_hints = not self._managers and self._known is None
        self._launch(manager, derive_seed(self._seed, Stream.EVALUATOR), True)
        training = self._managers[0]
        if manager.spec.obs.has_outside_mask and not training.spec.obs.has_outside_mask:  # only a step showed it
            training.close()
            training.mask_search = "always"
            training.seed(self._training_seed, self._dynamic_seed)
            training.launch()
        if training.spec != manager.spec:
            raise EnvError(f"The training envs have {training.spec}, but the evaluation envs have {manager.spec}.", 0)

    def policy(self, clock: Clock, stream: tuple[int, ...] = ()) -> Policy:
        cfg, seed = self._experiment.policy, derive_seed(self._seed, Stream.POLICY, *stream)
        seed_shared_generators(derive_seed(self._seed, Stream.GLOBAL, *stream))
        with torch_threads(1):
            return new_policy(cfg, self._spec(), seed, self._model, self._setup.built_in, clock)

    def collector(self, policy: Policy) -> Any:
        return Collector(self._managers[0], policy, self._setup.cfg.manager.info_keys or ())

    def evaluator(self, policy: Policy) -> Any:
        return Evaluator(self._managers[-1], policy, self.eval_seeds, policy.cfg.eval.evaluator.max_episode_steps)

    def feed(self, policy: Policy) -> BatchSource:
        return feed_for(policy, derive_seed(self._seed, Stream.BUFFER), self._managers[-1])

    def __str__(self) -> str:
        return f"{'recorded data, evaluated on ' * self._experiment.is_offline}{self._managers[0]}"

    def _spec(self) -> EnvSpec:
        spec, known = self._managers[0].spec, self._known
        if known is None or not known.fits(spec):  # a misfit is explained where the weights are loaded
            return spec
        mask = spec.obs.fields[MASK] if spec.obs.has_outside_mask else None
        return EnvSpec(known.obs.observed.with_mask(mask), known.action)

    def _launch(self, manager: EnvManager, seed: int, dynamic: bool) -> None:
        manager.seed(seed, dynamic)
        self._stack.callback(_close_or_warn, manager)
        manager.launch()
        self._managers.append(manager)


def task_for(experiment: Experiment, model: nn.Module | None, dynamic_seed: bool, stack: ExitStack) -> EnvTask:
    """An `EnvTask`, or the policy's own kind of task, which has the same methods."""
    return (POLICY_REGISTRY.get(experiment.policy.type).Task or EnvTask)(experiment, model, dynamic_seed, stack)


def _close_or_warn(manager: EnvManager) -> None:
    """A finished run is not lost to an env's `close`."""
    try:
        manager.close()
    except EnvError as error:
        notify(f"While closing: {error}")
