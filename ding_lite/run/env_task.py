"""The task of a run that learns from envs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from easydict import EasyDict
from pydantic import TypeAdapter

from ding_lite.compat.models import class_for
from ding_lite.config.nesting import first_unplain_key
from ding_lite.data.rollout import Rollout
from ding_lite.engine.threads import torch_threads
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import Call, EnvError
from ding_lite.envs.contract.layout import MASK, flatten
from ding_lite.envs.manager.base import EnvManager
from ding_lite.experiment.metrics import Line
from ding_lite.experiment.page import chart_style
from ding_lite.experiment.section import Finding, ReportSection
from ding_lite.experiment.video import VideoRecorder
from ding_lite.model.custom import CustomModule
from ding_lite.policy.actor import Actor
from ding_lite.policy.data_plan import Replay
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import PolicyConfig, SelfPlayOption
from ding_lite.rl_utils.schedules import Clock
from ding_lite.run.diagnostics import diagnose
from ding_lite.run.env_section import EnvSection
from ding_lite.run.findings import findings_of
from ding_lite.run.held_out import held_out_section, rules_of
from ding_lite.utils.errors import ConfigError, TrainingError, brief
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.registry import POLICY_REGISTRY
from ding_lite.utils.seeding import Stream, derive_seed, seed_shared_generators
from ding_lite.worker.baselines import EvaluationConfig, Rules
from ding_lite.worker.batch_source import BatchSource
from ding_lite.worker.collector import Collector
from ding_lite.worker.evaluation import evaluation_seeds
from ding_lite.worker.evaluator import Evaluator
from ding_lite.worker.evidence import TrainingSample
from ding_lite.worker.learner import batch_source
from ding_lite.worker.spec_mismatch import SpecMismatch
from ding_lite.worker.task import OpenRequest, Share, Task

_ONLY_ONE = "If this env cannot be open twice at once, set env.collector_env_num=1 and env.evaluator_env_num=0."
_LENDINGS_BEFORE_A_NOTICE = 3


class EnvTask(Task):
    spec: EnvSpec
    _recorder: VideoRecorder | None = None
    _lendings = 0
    has_fresh_episodes = True

    def __init__(
        self, envs: EnvSection, cfg: PolicyConfig, held_out: EnvSection | None = None, rules: Rules | None = None
    ) -> None:
        self.envs, self.cfg, self.name, self.rules = envs, cfg, envs.name, rules or {}
        self._held_out, evaluated = held_out, held_out or envs
        self.env_num, self.most_scores = envs.cfg.collector_env_num, evaluated.cfg.n_evaluator_episode
        self.stop_value, self.lends_envs = evaluated.cfg.stop_value, evaluated.lends_envs

    @classmethod
    def from_section(cls, section: Mapping[str, Any], policy: PolicyConfig, setting: Any, theirs: bool) -> Self:
        if isinstance(policy, SelfPlayOption) and policy.self_play:
            raise ConfigError("policy.self_play is for a game. Give one as env=dict(type='game', game=...).")
        return cls(EnvSection.from_section(section, setting, theirs), policy)

    def with_evaluation(self, section: Mapping[str, Any], evaluation: EvaluationConfig) -> Self:
        held_out = held_out_section(self.envs, section, evaluation.env) if evaluation.env else None
        return type(self)(self.envs, self.cfg, held_out, rules_of(evaluation.baselines))

    @classmethod
    def read_spec(cls, plain: Mapping[str, Any]) -> EnvSpec:
        spec = TypeAdapter(EnvSpec).validate_python(plain)
        if any(flatten(part.tree, part.tree).keys() != part.fields.keys() for part in (spec.obs.observed, spec.action)):
            raise ValueError("its tree and its fields differ")
        return spec

    @classmethod
    def new_policy(
        cls, cfg: PolicyConfig, spec: Any, seed: int, custom: CustomModule | None, clock: Clock, built_in: str | None
    ) -> Policy:
        kind = POLICY_REGISTRY.get(cfg.type).for_actions(spec)
        if custom and custom.argument == "model":
            kind = class_for(kind, cfg, spec, custom.module, built_in)
        return kind(cfg, spec, seed, custom, clock)

    def section(self) -> dict[str, Any]:
        return self.envs.section()

    def identity(self) -> dict[str, Any]:
        fingerprint = self.envs.maker.hook("data_fingerprint")
        unplain = (
            first_unplain_key({key: value for key, value in envs.section().items() if key != "stop_value"})
            for envs in filter(None, (self.envs, self._held_out))
        )
        return {
            "unplain_key": next(filter(None, unplain), None),
            "built_in": bool(self.envs.built_in),
            "data": fingerprint and str(fingerprint(EasyDict(self.section()))),
        }

    def shipped(self, workers: int) -> Self:
        held_out = self._held_out and self._held_out.shipped(workers)
        return type(self)(self.envs.shipped(workers), self.cfg, held_out, self.rules)

    def open(self, opening: OpenRequest, stack: ExitStack) -> None:
        self._opening, self._stack, self._managers = opening, stack, list[EnvManager]()
        self._known = known = opening.known if isinstance(opening.known, EnvSpec) else None
        self._mask_search = known.mask_search if known and not opening.is_new_run else None
        if known and any(field.legacy for field in known.obs.fields.values()):
            self.envs = self.envs.as_in_format_1()
        self.eval_seeds = evaluation_seeds(opening.seed, self.most_scores)
        if share := opening.training:
            steps_left = (opening.clock.max_env_step or math.inf) - opening.clock.env_step
            manager = self.envs.collector_manager(share.envs, steps_left)
            manager.mask_search = self._mask_search or ("step" if self.lends_envs else "reset")
            self._launch(manager, self._training_seed(share))
        if opening.envs == "layout":
            self._open_idle(self.envs, most=1)
        elif opening.envs and not (share and self.lends_envs):
            self._open_idle(self._held_out or self.envs)
        self.evaluation_envs = self._managers[-1]
        self.wrappers = self._managers[0].description.wrappers
        self.spec = self._managers[0].spec.with_action_format_of(self.evaluation_envs.spec)
        if known and self.spec.mask_parts and known.fits(self.spec) and not known.mask_parts:
            self._mention_unread_mask()

    def _training_seed(self, share: Share) -> tuple[int, bool]:
        """A resumed run must not replay its first episodes, so the step count goes into the seed."""
        opening = self._opening
        stream = opening.clock.env_step * opening.dynamic_seed, *share.stream
        return derive_seed(opening.seed, Stream.COLLECTOR, *stream), opening.dynamic_seed

    def _open_idle(self, envs: EnvSection, most: int | None = None) -> None:
        """Envs that no collector steps."""
        opening, arguments = self._opening, {}
        training, video = self._managers[0] if opening.training else None, opening.replay_path
        if video and envs.maker.records_itself:
            arguments, video = {"replay_path": video}, None
        elif video and envs.maker.accepts("render_mode"):
            arguments = {"render_mode": "rgb_array"}
        manager = envs.evaluator_manager(training, most, **arguments)
        has_mask = training is not None and training.spec.obs.has_outside_mask
        manager.mask_search = self._mask_search or ("always" if has_mask else "step")
        manager.gives_hints = training is None and self._known is None
        self._launch(manager, (derive_seed(opening.seed, Stream.EVALUATOR), True))
        if training is not None and opening.training and manager.spec.obs.has_outside_mask and not has_mask:
            training.close()  # only a step showed the mask
            training.mask_search = "always"
            training.seed(*self._training_seed(opening.training))
            training.launch()
        if training is not None and training.spec.with_action_format_of(manager.spec) != manager.spec:
            raise SpecMismatch(
                f"The training envs have {training.spec}, but the evaluation envs have {manager.spec}.", 0
            )
        if video:
            self._recorder = self._stack.enter_context(VideoRecorder(manager, Path(video)))
            inform(f"Videos: {self._recorder.folder}")

    def _launch(self, manager: EnvManager, seeding: tuple[int, bool]) -> None:
        manager.seed(*seeding)
        self._stack.callback(_close_or_warn, manager)
        try:
            manager.launch()
        except EnvError as error:
            is_second = bool(self._managers or error.env_id or (manager.env_num > 1 and "subprocess" in manager.kind))
            if is_second and f"{Call.BUILD.phrase()}: raised" in str(error) and "raised TypeError" not in str(error):
                error.args = (f"{error}\n\n{_ONLY_ONE}",)
            raise
        self._managers.append(manager)

    def policy(self, custom: CustomModule | None, stream: tuple[int, ...] = ()) -> Policy:
        spec, known, root = self.spec, self._known, self._opening.seed
        # A misfit is explained where the weights are loaded.
        if known and known.fits(spec if self._opening.envs else spec.with_action_format_of(known)):
            mask = spec.obs.fields[MASK] if spec.obs.has_outside_mask else None
            spec = EnvSpec(known.obs.observed.with_mask(mask), known.action)
        seed_shared_generators(derive_seed(root, Stream.GLOBAL, *stream))
        with torch_threads(1):
            seed = derive_seed(root, Stream.POLICY, *stream)
            return self.new_policy(self.cfg, spec, seed, custom, self._opening.clock, self.envs.built_in)

    def _mention_unread_mask(self) -> None:
        """For weights of format 1 or 2, which read a mask that has parts as one more input."""
        problem = f"These weights are from a release that did not obey a mask like {self.name}'s, which has parts"
        if self._opening.is_new_run:
            raise ConfigError(f"{problem}. A run that started from them would take illegal actions. Train anew.")
        notify(f"{problem}. They act as they did, and may take illegal actions. A new run obeys the mask.")

    def batch_source(self, policy: Policy) -> BatchSource:
        source = policy.plan.source
        if self._held_out and self._opening.envs == "evaluation" and isinstance(source, Replay) and source.hindsight:
            self._open_idle(self.envs, most=1)  # goals are relabelled with the training envs' rewards
        return batch_source(policy, derive_seed(self._opening.seed, Stream.BUFFER), self._managers[-1])

    def collector(self, policy: Policy) -> Collector:
        self._collector = Collector(self._managers[0], policy, self.envs.cfg.manager.info_keys or ())
        return self._collector

    @contextmanager
    def training_envs(self, spec: EnvSpec) -> Iterator[EnvManager]:
        """For use before the collectors start. A parallel run's learner has none, and opens some for the while."""
        seeding = partial(self._training_seed, Share())
        if self._opening.training:
            yield (envs := self._managers[0])
            envs.seed(*seeding())
            envs.reset()
            return
        with self.envs.collector_manager() as envs:
            envs.mask_search, envs.gives_hints = spec.mask_search, False
            envs.seed(*seeding())
            envs.launch()
            yield envs

    def evaluator(self, policy: Policy) -> Evaluator:
        evaluator = Evaluator(self.evaluation_envs, policy, self.eval_seeds, self.cfg.eval.evaluator.max_episode_steps)
        evaluator.rules = self.rules
        return self._attended(evaluator)

    def _attended(self, evaluator: Any) -> Any:
        """With any video recorded, and any borrowed envs given back."""
        evaluator.watch = self._recorder.capture if self._recorder else None
        if self.lends_envs and self._opening.training:
            evaluator.afterwards = partial(self._take_envs_back, self._opening.training)
        return evaluator

    def _take_envs_back(self, share: Share) -> None:
        self.evaluation_envs.seed(*self._training_seed(share))
        self.evaluation_envs.reset()
        self._collector.start_over()
        self._lendings += 1
        if self._lendings == _LENDINGS_BEFORE_A_NOTICE and not self._collector.episodes:
            notify(
                "No training episode has reached its end, since each evaluation borrows the envs and resets them. "
                "Evaluate less often: raise policy.eval.evaluator.eval_freq."
            )

    def example_rollout(self, policy: Policy) -> tuple[Rollout, dict[str, Any]]:
        limits = {"action/choice": (0, np.tile(policy.outputs.sizes, policy.players.count))}
        return Actor(policy).example_rollout(), limits

    def diagnose(self, policy: Policy, given: Mapping[str, Any]) -> None:
        diagnose(self.envs, policy, given)

    def findings(
        self, policy: Policy, evidence: TrainingSample, lines: Sequence[Line], evaluation: Line
    ) -> Sequence[Finding] | None:
        return findings_of(policy, evidence, lines, evaluation)

    def further_runs(self, cfg: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
        runs = hook(EasyDict(cfg)) if (hook := self.envs.maker.hook("further_runs")) else {}
        if not (isinstance(runs, Mapping) and all(isinstance(keys, Mapping) for keys in runs.values())):
            raise ConfigError(f"{self.name}.further_runs returned {brief(runs)}; it must return a dict of dicts.")
        return runs

    def keys_for_trials(self, searched: Sequence[str]) -> Mapping[str, Any]:
        return hook(self.section(), searched) if (hook := self.envs.maker.hook("_keys_for_trials")) else {}

    def keys_for_the_winner(self, trials: int) -> Mapping[str, Any] | None:
        return hook(self.section(), trials) if (hook := self.envs.maker.hook("_keys_for_the_winner")) else None

    def after_run(self, cfg: Mapping[str, Any], chosen: Callable[[], Any], run_dir: Path) -> Sequence[ReportSection]:
        if not (hook := self.envs.maker.hook("after_run")):
            return []
        with chart_style():
            returned = hook(EasyDict(cfg), chosen(), run_dir)
        sections = [] if returned is None else returned if isinstance(returned, list | tuple) else [returned]
        if not all(isinstance(section, ReportSection) for section in sections):
            raise TrainingError(
                f"{self.name}.after_run returned {brief(returned)}; it may return None, or "
                "ding_lite.experiment.ReportSection objects. The run itself is complete and saved."
            )
        return sections

    def __str__(self) -> str:
        return f"{'recorded data, evaluated on ' * self.cfg.offline}{self._managers[0]}"


def _close_or_warn(manager: EnvManager) -> None:
    """A finished run is not lost to an env's `close`."""
    try:
        manager.close()
    except EnvError as error:
        notify(f"While closing: {error}")
