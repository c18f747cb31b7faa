"""Policy distillation: training a student of any algorithm to take a teacher's actions.

The loss is on the probabilities, Q-values or means that the student's `inspect` returns.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import concatenate, take
from ding_lite.engine.modes import training_mode
from ding_lite.engine.target import Target
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.losses import large_margin_loss, smoothed_cross_entropy

_ROWS = 256
FIRST_SMOOTHING = 0.3  # a student that is as certain as its teacher would never try anything else
_MARGIN = 0.1
_HOLD_ON_CONTROLS = 4.0  # a squared error is flat near the teacher, where a young critic's errors are not
_LAST_CHANCE = 0.05  # of a reminder after an update


@dataclass
class _Lesson:
    obs: Tensors
    action: Tensors
    smoothing: Tensor
    spread: Tensor | None


class Distillation:
    """Trains `student` by supervised learning on stored observations and the teacher's actions in them.

    `smoothing` is the share of each choice's probability that the student learns to spread evenly. `spread` is the
    standard deviation that its continuous actions learn, or None to leave that alone. Both may change between steps.
    `control_weight` multiplies the squared error of continuous actions.
    """

    def __init__(
        self, student: Policy, smoothing: float, spread: float | None = None, control_weight: float = 1.0
    ) -> None:
        self.smoothing, self.spread, self._control_weight = smoothing, spread, control_weight
        self._student, self._compiler = student, student.compiler.sibling()
        self._obs: Arrays = {}
        self._action: Arrays = {}
        self._optimisers = student.optimisers
        self.actor_weights, self.critic_weights = set[nn.Parameter](), set[nn.Parameter]()

    def add(self, obs: Arrays, action: Arrays) -> None:
        """Store more observations to learn from, with the teacher's action in each."""
        if self._obs:
            self._obs, self._action = concatenate([self._obs, obs]), concatenate([self._action, action])
        else:
            self._obs, self._action = obs, action
            self._tell_actor_from_critic()

    def step(self) -> None:
        student = self._student
        rows = student.shard.part(student.rng.integers(rows_in(self._obs), size=_ROWS))
        student.run_update(self._compiler, student, self._update, self._lesson(rows))

    def state(self) -> Arrays:
        parts = dict(obs=self._obs, action=self._action)
        state = {f"{name}/{key}": array for name, arrays in parts.items() for key, array in arrays.items()}
        return state | {"smoothing": np.array(self.smoothing)}

    def update_targets(self) -> None:
        for target in (part for part in self._student.modules() if isinstance(part, Target)):
            target.follow()

    def agreement(self) -> str:
        """A phrase for the log that says how closely the student matches the teacher on the stored observations."""
        taken, wanted, parts = actions_of(self._student, self._obs), self._action, []
        if "choice" in taken:
            parts.append(f"makes {np.mean(taken['choice'] == wanted['choice']):.0%} of the same choices")
        if "control" in taken:
            error, is_bounded = np.abs(taken["control"] - wanted["control"]).mean(), self._student.outputs.bounded
            parts.append(f"acts within {f'{error / 2:.1%} of the range' if is_bounded else f'{error:.2g}'} on average")
        return " and ".join(parts)

    def _lesson(self, rows: np.ndarray) -> _Lesson:
        student = self._student
        return _Lesson(
            obs=student.prepared(take(self._obs, rows)),
            action=student.tensors(take(self._action, rows)),
            smoothing=student.tensor(np.full(1, self.smoothing, np.float32)),
            spread=student.tensor(np.full(1, self.spread, np.float32)) if self.spread else None,
        )

    def _update(self, lesson: _Lesson) -> Metrics:
        with training_mode(self._student):
            for optimiser in self._optimisers:
                loss = self._loss(self._student.inspect(lesson.obs, None), lesson)
                metrics = optimiser.step(loss, imitation_loss=loss)
        return metrics

    def _loss(self, found: Tensors, lesson: _Lesson) -> Tensor:
        outputs, terms = self._student.outputs, []
        if outputs.choices and "probs" in found:
            even = outputs.legal(torch.zeros_like(found["probs"]), lesson.obs).softmax(2)
            terms.append(smoothed_cross_entropy(found["probs"], lesson.action["choice"], even, lesson.smoothing))
        elif outputs.choices:
            terms.append(large_margin_loss(outputs.legal(found["q"], lesson.obs), lesson.action["choice"], _MARGIN))
        if outputs.controls:
            terms.append(self._control_weight * (found["mean"] - lesson.action["control"]).square())
        if "std" in found and lesson.spread is not None:
            terms.append((found["std"] - lesson.spread).square())
        return torch.stack([term.mean() for term in terms]).sum()

    def _tell_actor_from_critic(self) -> None:
        """Sort the student's weights into `actor_weights`, which its actions depend on, and `critic_weights`.

        Only the optimisers that hold some of the actor's weights are then stepped.
        """
        student, lesson = self._student, self._lesson(np.zeros(2, int))
        found = student.inspect(lesson.obs, None)
        self.actor_weights = _behind([self._loss(found, lesson)], student)
        critics = _behind([found[name] for name in ("value", "q") if name in found], student)
        critics.update(nn.ModuleList(student.only_for_learning()).parameters())
        self.critic_weights = {weight for weight in critics - self.actor_weights if weight.requires_grad}
        self._optimisers = [each for each in student.optimisers if not self.actor_weights.isdisjoint(each.weights)]


class ImitationRegulariser:
    """Adds imitation steps between a run's RL updates, so that the student does not forget its teacher.

    At env step `start` one follows every update. They then grow rarer, and stop at `end`. `lessons` holds the
    observations and the teacher's actions, as `Distillation.state` returns them.
    """

    def __init__(self, student: Policy, lessons: Mapping[str, np.ndarray], start: int, end: int) -> None:
        self._student, self._span = student, (start, end)
        self._lessons = Distillation(student, float(lessons["smoothing"]), control_weight=_HOLD_ON_CONTROLS)
        self._lessons.add(_under("obs/", lessons), _under("action/", lessons))

    @classmethod
    def restored(cls, student: Policy, state: Mapping[str, np.ndarray]) -> "ImitationRegulariser | None":
        saved = _under("reminders/", state)
        return cls(student, saved, *saved["span"].tolist()) if saved else None

    def after_update(self) -> None:
        (start, end), now = self._span, self._student.clock.env_step
        if now < end and self._student.rng.random() < _LAST_CHANCE ** ((now - start) / (end - start)):
            self._lessons.step()

    def state(self) -> Arrays:
        state = self._lessons.state() | {"span": np.array(self._span)}
        return {f"reminders/{key}": x for key, x in state.items() if self._student.clock.env_step < self._span[1]}


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}


def can_be_taught(student: Policy) -> bool:
    """Whether `student` can be distilled into: its `inspect` must return the means, "probs" or "q" that it acts on."""
    found, outputs = student.infer_eagerly(type(student).inspect, student.spec.obs.zeros(2), None), student.outputs
    return (not outputs.controls or "mean" in found) and (not outputs.choices or "probs" in found or "q" in found)


def actions_of(policy: Policy, obs: Arrays) -> Arrays:
    starts = range(0, rows_in(obs), _ROWS)
    action = concatenate([policy.act({key: x[i : i + _ROWS] for key, x in obs.items()}, None) for i in starts])
    return action | (
        {"control": action["control"].clip(-1, 1)} if policy.outputs.bounded and "control" in action else {}
    )


def _behind(results: Iterable[Tensor], policy: Policy) -> set[nn.Parameter]:
    """The weights that a gradient of these results reaches."""
    weights = [weight for weight in policy.parameters() if weight.requires_grad]
    totals = [result.sum() for result in results if result.requires_grad]
    gradients = torch.autograd.grad(totals, weights, retain_graph=True, allow_unused=True) if totals else ()
    return {weight for weight, gradient in zip(weights, gradients) if gradient is not None}
