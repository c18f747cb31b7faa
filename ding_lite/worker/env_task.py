"""The task of a run that learns from envs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from easydict import EasyDict

from ding_lite.config.describing import first_unplain_key
from ding_lite.config.nesting import without_keys
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import Call, EnvError
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.hooks import EnvHooks, hooks_of
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.section import EnvSection
from ding_lite.envs.settings import WRAPPERS
from ding_lite.envs.wrappers import is_gymnasium_wrapper, wrapper_types
from ding_lite.experiment.checkpoint import EnvIdentity
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.page import chart_style
from ding_lite.experiment.section import ReportSection
from ding_lite.experiment.video import VideoRecorder
from ding_lite.policy.actor import Actor
from ding_lite.policy.data_plan import EnvData, Replay
from ding_lite.policy.env_policy import Policy
from ding_lite.utils.errors import ConfigError, TrainingError, brief
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.registry import ENV_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed
from ding_lite.worker.baselines import RANDOM, Rules, rules_of
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.collector import Collector
from ding_lite.worker.evaluation import evaluation_seeds
from ding_lite.worker.evaluator import Evaluating, Evaluator
from ding_lite.worker.learner import batch_source
from ding_lite.worker.limit_sections import limit_sections
from ding_lite.worker.limits import LimitedRanking
from ding_lite.worker.ranking import Ranking
from ding_lite.worker.task import OpenRequest, OpenTask, RolloutFormat, Share, Task, TaskConfig

_ONLY_ONE = "If this env cannot be open twice at once, set env.collector_env_num=1 and env.evaluator_env_num=0."
_LENDINGS_BEFORE_A_NOTICE = 3
_WRAPPERS_WITH_EFFECTS = ("RecordVideo", "HumanRendering")  # they write files, or open a window


class SpecMismatch(EnvError):
    """The training envs and the evaluation envs differ in their observations or actions."""


@dataclass(frozen=True, kw_only=True)
class EnvTask(Task):
    training_envs: EnvSection
    evaluation_envs: EnvSection  # the same object, unless `evaluation.env` is set
    baselines: Rules

    @classmethod
    def from_config(cls, config: TaskConfig) -> Self:
        training = evaluation = EnvSection.from_config(config.env, config.env_setting, config.adapt_env)
        if config.evaluation.env:
            evaluation = training.held_out(config.env, config.evaluation.env)
        hooks = training.source.hooks
        usual_baselines = {} if hooks.plays_random else {RANDOM: None}
        why_last = hooks.why_last(training.resolved()) if hooks.why_last else None
        ranking = LimitedRanking(limits=config.limits) if config.limits else Ranking()
        return cls(
            name=training.name,
            section=training.resolved(),
            ranking=replace(ranking.by(config.evaluation.best_by), why_last=why_last),
            stop_value=evaluation.cfg.stop_value,
            env_num=training.cfg.collector_env_num,
            lends_envs=evaluation.lends_envs,
            built_in_env=training.built_in,
            hooks=hooks,
            limits=config.limits,
            training_envs=training,
            evaluation_envs=evaluation,
            baselines=rules_of(usual_baselines | config.evaluation.baselines),
        )

    @classmethod
    def key_naming_code(cls, section: Mapping[str, Any], was_built_in: bool) -> str | None:
        env_type = section.get("type")
        is_registered = isinstance(env_type, str) and env_type in ENV_REGISTRY
        # A built-in env must not stand in for the user's own of the same name.
        if env_type and not (is_registered and ENV_REGISTRY.is_built_in(env_type) == was_built_in):
            return "type"
        if ":" in str(section.get("env_id")):
            return "env_id"
        for wrapper in wrapper_types(section.get(WRAPPERS)):
            if not is_gymnasium_wrapper(wrapper) or wrapper in _WRAPPERS_WITH_EFFECTS:
                return WRAPPERS
        hook = hooks_of(ENV_REGISTRY.get(env_type)).key_naming_code if env_type else None
        return hook(section) if hook else None

    def identity(self) -> EnvIdentity:
        training, evaluation = (
            first_unplain_key(without_keys(envs.resolved(), ["stop_value"]))
            for envs in (self.training_envs, self.evaluation_envs)
        )
        fingerprint = self.hooks.data_fingerprint
        data = str(fingerprint(EasyDict(self.section))) if fingerprint else None
        return EnvIdentity(unplain_key=training or evaluation, built_in=self.built_in_env is not None, data=data)

    def shipped(self, workers: int) -> Self:
        training = evaluation = self.training_envs.shipped(workers)
        if self.evaluation_envs is not self.training_envs:
            evaluation = self.evaluation_envs.shipped(workers)
        return replace(self, section={}, hooks=EnvHooks(), training_envs=training, evaluation_envs=evaluation)

    def open(self, request: OpenRequest, stack: ExitStack) -> "OpenEnvs":
        return OpenEnvs(self, request, stack)

    def evaluation_sections(self, evaluation: Line, lines: Sequence[Line] = ()) -> list[ReportSection]:
        return limit_sections(self.limits, evaluation, lines)

    def after_run(
        self, config: Mapping[str, Any], load_policy: Callable[[], Any], run_dir: Path
    ) -> Sequence[ReportSection]:
        if self.hooks.after_run is None:
            return []
        with chart_style():
            returned = self.hooks.after_run(EasyDict(config), load_policy(), run_dir)
        if returned is None:
            return []
        sections = returned if isinstance(returned, list | tuple) else [returned]
        if not all(isinstance(section, ReportSection) for section in sections):
            raise TrainingError(
                f"{self.name}.after_run returned {brief(returned)}; it may return None, or "
                "ding_lite.experiment.ReportSection objects. The run itself is complete and saved."
            )
        return sections


class OpenEnvs(OpenTask):
    """An `EnvTask` with its env managers launched, as the request asks."""

    spec: EnvSpec

    def __init__(self, task: EnvTask, request: OpenRequest, stack: ExitStack) -> None:
        self._task, self._request, self._stack = task, request, stack
        self._weights_spec = request.weights_spec if isinstance(request.weights_spec, EnvSpec) else None
        # A run that goes on with its weights must read masks as it did.
        self._mask_search = self._weights_spec.mask_search if self._weights_spec and not request.is_warm_start else None
        self._reads_bounds = request.is_warm_start or not self._weights_spec or bool(self._weights_spec.obs.bounds_keys)
        self._video: VideoRecorder | None = None
        self._lendings = 0
        self.most_scores = task.evaluation_envs.cfg.n_evaluator_episode
        self.eval_seeds = evaluation_seeds(request.seed, self.most_scores)
        self._training: EnvManager | None = None
        self._other: EnvManager | None = None
        if request.training:
            self._training = self._launch_training_envs(request.training)
        if request.other_envs == "layout":
            self._other = self._launch_other_envs(task.training_envs, most=1)
        elif request.other_envs == "evaluation" and not (request.training and task.lends_envs):
            self._other = self._launch_other_envs(task.evaluation_envs)
        managers = [manager for manager in (self._training, self._other) if manager is not None]
        self.first_manager = managers[0]  # the training envs', or else the only one
        self.evaluation_manager = managers[-1]  # the evaluation envs', or else the only one
        description = self.first_manager.description
        self.wrappers = [name for name in description.wrappers if name not in description.reward_wrappers]
        env_spec = self.first_manager.spec.with_action_format_of(self.evaluation_manager.spec)
        self.spec = self._as_the_weights_read_it(self._policy_spec(env_spec))

    def announce(self, policy: Any, run_dir: Path) -> None:
        names = self.first_manager.description.names
        policy.inputs.names.update(names.obs)
        policy.action_names.update(names.action)

    def batch_source(self, policy: Policy) -> BatchSource:
        task, source, manager = self._task, policy.plan.source, self.evaluation_manager
        is_held_out = task.evaluation_envs is not task.training_envs and self._request.other_envs == "evaluation"
        if is_held_out and isinstance(source, Replay) and source.hindsight:
            manager = self._launch_other_envs(task.training_envs, most=1)  # whose rewards score the relabelled goals
        if isinstance(source, EnvData):
            manager = task.training_envs.collector_manager(slice(1), env_steps=0)
            self._launch(manager)
        return batch_source(policy, derive_seed(self._request.seed, Stream.BUFFER), manager)

    def collector(self, policy: Policy) -> Collector:
        self._collector = Collector(self.first_manager, policy, self._task.training_envs.cfg.manager.info_keys or ())
        return self._collector

    def evaluator(self, policy: Policy) -> Evaluating:
        step_limit = policy.cfg.eval.evaluator.max_episode_steps
        evaluator = Evaluator(self.evaluation_manager, policy, self.eval_seeds, step_limit)
        evaluator.rules, evaluator.limits = self._task.baselines, self._task.limits
        evaluator.watch, evaluator.afterwards = self._watch, self._return_borrowed_envs
        return evaluator

    def rollout_format(self, policy: Policy) -> RolloutFormat:
        choices = np.tile(policy.outputs.sizes, policy.players.count)
        example = Actor(policy).example_rollout()
        if self._task.limits:
            example.cost = np.zeros((1, len(self._task.limits)))
        return RolloutFormat(example, {"action/choice": (0, choices)})

    @contextmanager
    def training_manager(self) -> Iterator[EnvManager]:
        """The training envs, for use before any collector starts. A process that has none opens some for the block."""
        if self._request.training:
            yield self.first_manager
            self._start_training_episodes(self.first_manager, self._request.training)
            return
        with self._task.training_envs.collector_manager() as manager:
            manager.read_envs_as(self.spec)
            manager.cost_names = tuple(self._task.limits)
            manager.seed(self._training_seed(Share()), self._request.dynamic_seed)
            manager.launch()
            yield manager

    def __str__(self) -> str:
        return str(self.first_manager)

    @property
    def _watch(self) -> Callable[[int, int], None] | None:
        return self._video.capture if self._video else None

    def _policy_spec(self, env_spec: EnvSpec) -> EnvSpec:
        """The part of the env's observations and actions that is the policy's."""
        return env_spec

    def _as_the_weights_read_it(self, spec: EnvSpec) -> EnvSpec:
        """The layout that any loaded weights were trained on, with this env's mask. Loading explains a misfit."""
        known = self._weights_spec
        if known is None or not known.fits(spec if self._request.other_envs else spec.with_action_format_of(known)):
            return spec
        if spec.mask_parts and not known.mask_parts:
            self._mention_unread_mask()
        mask = spec.obs.fields[MASK] if spec.obs.has_outside_mask else None
        return EnvSpec(known.obs.observed.with_mask(mask), known.action)

    def _mention_unread_mask(self) -> None:
        """Warn of weights that read a mask with parts as one more input, and refuse to start a new run from them."""
        problem = f"These weights are from a release that did not obey a mask like {self._task.name}'s, which has parts"
        if self._request.is_warm_start:
            raise ConfigError(f"{problem}. A run that started from them would take illegal actions. Train anew.")
        notify(f"{problem}. They act as they did, and may take illegal actions. A new run obeys the mask.")

    def _training_seed(self, share: Share) -> int:
        """The training envs' seed. It depends on the step count, so that a resumed run plays new episodes."""
        request = self._request
        step = request.clock.env_step if request.dynamic_seed else 0
        return derive_seed(request.seed, Stream.COLLECTOR, step, *share.stream)

    def _launch_training_envs(self, share: Share) -> EnvManager:
        clock = self._request.clock
        steps_left = (clock.max_env_step or math.inf) - clock.env_step
        manager = self._task.training_envs.collector_manager(share.envs, steps_left)
        manager.mask_search = self._mask_search or ("step" if self._task.lends_envs else "reset")
        manager.seed(self._training_seed(share), self._request.dynamic_seed)
        self._launch(manager)
        return manager

    def _launch_other_envs(self, envs: EnvSection, most: int | None = None) -> EnvManager:
        """Launch envs that no collector steps, and check that they are like any training envs."""
        request, training = self._request, self._training
        training_has_mask = training is not None and training.spec.obs.has_outside_mask
        manager = envs.evaluator_manager(training, most, request.video_folder)
        manager.mask_search = self._mask_search or ("always" if training_has_mask else "step")
        manager.gives_hints = training is None and self._weights_spec is None
        manager.seed(derive_seed(request.seed, Stream.EVALUATOR))
        self._launch(manager)
        if training is not None and request.training:
            if manager.spec.obs.has_outside_mask and not training_has_mask:  # only a step showed the mask
                training.close()
                training.mask_search = "always"
                training.seed(self._training_seed(request.training), request.dynamic_seed)
                training.launch()
            if training.spec.with_action_format_of(manager.spec) != manager.spec:
                problem = f"The training envs have {training.spec}, but the evaluation envs have {manager.spec}."
                raise SpecMismatch(f"{problem} {training.spec.obs.caveat}".rstrip(), 0)
        if request.video_folder and not envs.records_its_own_videos:
            self._video = self._stack.enter_context(VideoRecorder(manager, Path(request.video_folder)))
            inform(f"Videos: {self._video.folder}")
        return manager

    def _launch(self, manager: EnvManager) -> None:
        """Launch the manager. If an env's constructor fails while another env is open, suggest having only one."""
        self._stack.callback(_close_or_warn, manager)
        manager.reads_bounds, manager.cost_names = self._reads_bounds, tuple(self._task.limits)
        try:
            manager.launch()
        except EnvError as error:
            several_at_once = manager.env_num > 1 and manager.kind in ("subprocess", "async_subprocess")
            another_is_open = bool(self._training or self._other or error.env_id or several_at_once)
            if another_is_open and error.call is Call.BUILD and error.raised not in (None, "TypeError"):
                error.args = (f"{error}\n\n{_ONLY_ONE}",)
            raise

    def _start_training_episodes(self, manager: EnvManager, share: Share) -> None:
        manager.seed(self._training_seed(share), self._request.dynamic_seed)
        manager.reset()

    def _return_borrowed_envs(self) -> None:
        """If an evaluation has played in the training envs, start new training episodes in them."""
        if not (self._task.lends_envs and self._request.training):
            return
        self._start_training_episodes(self.evaluation_manager, self._request.training)
        self._collector.start_over()
        self._lendings += 1
        if self._lendings == _LENDINGS_BEFORE_A_NOTICE and not self._collector.episodes:
            notify(
                "No training episode has reached its end, since each evaluation borrows the envs and resets them. "
                "Evaluate less often: raise policy.eval.evaluator.eval_freq."
            )


def _close_or_warn(manager: EnvManager) -> None:
    """If an env fails to close, warn and keep the finished run."""
    try:
        manager.close()
    except EnvError as error:
        notify(f"While closing: {error}")
