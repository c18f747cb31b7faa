"""Networks written for DI-engine's `model=`, in the place of an algorithm's own."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.compat.translating import built_in_base
from ding_lite.config.nesting import flattened
from ding_lite.engine.modes import eval_mode
from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.layout import MASK
from ding_lite.model.actor_critic import Prediction
from ding_lite.model.custom import TRIAL_ROWS, refuse_nan, shapes_in
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import PolicyConfig
from ding_lite.utils.errors import ConfigError

_SCALED_THERE = ("atari", "carracing")  # DI-engine's versions give images channels first and in [0, 1]


def class_for(
    kind: type[Policy], cfg: PolicyConfig, spec: EnvSpec, model: nn.Module, built_in_env: str | None
) -> type[Policy]:
    """`kind`, or a version of it that speaks DI-engine's protocol if `model` does."""
    as_given = built_in_env not in _SCALED_THERE
    takes_mode = "mode" in inspect.signature(model.forward).parameters
    if not (
        takes_mode
        or any(
            _returns_logit(model, Inputs(spec.obs, False, as_given=raw, one_hot_always=True)) for raw in (True, False)
        )
    ):
        return kind
    mixin = {"dqn": _Q, "a2c": _V, "ppo": _V, "impala": _V, "sac": _Soft}.get(built_in_base(cfg.type))
    special = [key for key in ("multi_agent", "noisy_net", "model.lstm_type") if flattened(cfg.model_dump()).get(key)]
    if mixin is None or special:
        raise ConfigError(
            f"model ({type(model).__name__}) follows DI-engine's protocol, which works with dqn, a2c, ppo, impala and "
            f"sac, but not with {f'policy.{special[0]}' if special else cfg.type}. docs/configs.md says what to return."
        )
    return type(kind.__name__, (mixin, kind), {"obs_as_given": as_given, "takes_whole_model": lambda self: True})


def _returns_logit(model: nn.Module, inputs: Inputs) -> bool:
    try:
        with torch.no_grad():
            result = model.cpu().eval()(inputs.layout.nest(_zeros(inputs)))
    except Exception:
        return False  # tried as one of ours, it will be explained
    return isinstance(result, Mapping) and "logit" in result


def _zeros(inputs: Inputs, device: Any = "cpu") -> Tensors:
    return {key: torch.zeros(TRIAL_ROWS, *shape, device=device) for key, shape in inputs.shapes.items()}


class _Caller(nn.Module):
    """Calls the user's model, of which it holds `owned`: the parameters and buffers that are this network's."""

    def __init__(self, policy: Policy, model: nn.Module, owned: nn.Module) -> None:
        super().__init__()
        self.owned, self._model, self._layout = owned, [policy.placed(model).eval()], policy.inputs.layout
        self._on_trial = True  # zeros need not be an observation that it can take

    def call(self, obs: Mapping[str, Tensor], action: Tensor | None = None, **mode: str) -> Any:
        given = self._layout.nest(obs)
        result = self._model[0](given if action is None else {"obs": given, "action": action}, **mode)
        if MASK in result and MASK not in obs:
            raise ValueError("it returns an action_mask, but exploring needs that as obs['action_mask']")
        for tensor in () if self._on_trial else _tensors_in(result):
            refuse_nan(f"model ({type(self._model[0]).__name__})", self._model[0], obs, tensor)
        return result

    def tried(self, policy: Policy, protocol: str, run: Callable[[Tensors], Any], *shapes: tuple[int, ...]) -> Any:
        """Itself, once `run` has given tensors of these shapes, in which -1 stands for the rows."""
        who = f"model ({type(self._model[0]).__name__}), given observations of shape "
        who += f"{shapes_in(self._layout.nest(obs := _zeros(policy.inputs, policy.device)))},"
        try:
            with torch.no_grad():
                results = run(obs)
        except Exception as error:
            raise ConfigError(f"{who} led to {type(error).__name__}: {error}. {protocol}") from error
        if shapes_in(results) != [tuple(TRIAL_ROWS if size < 0 else size for size in shape) for shape in shapes]:
            raise ConfigError(f"{who} gave results that do not fit {policy.spec.action}. {protocol}")
        self._on_trial = False
        return self


def _tensors_in(result: Any) -> list[Tensor]:
    parts = result.values() if isinstance(result, Mapping) else result if isinstance(result, list | tuple) else None
    if parts is None:
        return [result] if isinstance(result, Tensor) and result.ndim else []
    return [tensor for part in parts for tensor in _tensors_in(part)]


def _joined(logit: Any) -> Tensor:
    """Logits, then means, then log deviations, from any of DI-engine's forms."""
    if isinstance(logit, Mapping) and "mu" in logit:
        return torch.cat([logit["mu"], logit["sigma"].log().expand_as(logit["mu"])], 1)
    if isinstance(logit, Mapping):
        logit = [logit["action_type"], logit["action_args"]]
    return torch.cat([_joined(part) for part in logit], 1) if isinstance(logit, list | tuple) else logit


class _QNetwork(_Caller):
    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        return _joined(self.call(obs)["logit"])


class _ActorCritic(_Caller):
    def forward(self, obs: Mapping[str, Tensor], state: None, with_value: bool = True) -> Prediction:
        result = self.call(obs, mode="compute_actor_critic" if with_value else "compute_actor")
        return Prediction(_joined(result["logit"]), *([result["value"].reshape(-1)] if with_value else []))


class _Actor(_Caller):
    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        mu, sigma = self.call(obs, mode="compute_actor")["logit"]
        return _joined({"mu": mu, "sigma": sigma})


class _Critics(_Caller):
    def forward(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:
        q = self.call(obs, control, mode="compute_critic")["q_value"]
        return torch.stack([values.reshape(-1) for values in (q if isinstance(q, list | tuple) else [q])])

    def min_q(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:
        with eval_mode(self):
            return self(obs, control).amin(0)


class _Q:
    def make_network(self: Any, model: nn.Module) -> nn.Module:
        network, choices = _QNetwork(self, model, model), self.outputs.choices
        protocol = f"For dqn, forward(obs) returns {{'logit': (B, {choices})}}."
        return network.tried(self, protocol, lambda obs: [network(obs)], (-1, choices))


class _V:
    def make_network(self: Any, model: nn.Module) -> nn.Module:
        network, width = _ActorCritic(self, model, model), self.outputs.choices + 2 * self.outputs.controls
        protocol = (
            "forward(obs, mode='compute_actor') returns {'logit': (B, choices)}, or {'logit': {'mu':, 'sigma':}} for "
            "continuous actions, and mode='compute_actor_critic' adds 'value': (B,)."
        )

        def run(obs: Tensors) -> list[Tensor]:
            return [network(obs, None, False)[0], *network(obs, None)[:2]]

        return network.tried(self, protocol, run, (-1, width), (-1, width), (-1,))


class _Soft:
    def make_networks(self: Any, actor_outputs: int, model: Any) -> tuple[nn.Module, nn.Module]:
        protocol = (
            "For sac, it has the submodules actor and critic; forward(obs, mode='compute_actor') returns {'logit': "
            "[mu, sigma]}; and forward({'obs':, 'action':}, mode='compute_critic') returns {'q_value': [q1, q2]}."
        )
        if not all(isinstance(getattr(model, name, None), nn.Module) for name in ("actor", "critic")):
            raise ConfigError(f"model ({type(model).__name__}) lacks a submodule. {protocol}")
        self.model, in_critic = self.placed(model), set(model.critic.parameters())
        # A shared encoder learns from the critics alone, as in SAC-AE (Yarats et al. 2021).
        only_in_actor = [weight for weight in model.actor.parameters() if weight not in in_critic]
        actor, critics = _Actor(self, model, nn.ParameterList(only_in_actor)), _Critics(self, model, model.critic)
        control = torch.zeros(TRIAL_ROWS, controls := self.outputs.controls, device=self.device)
        actor.tried(self, protocol, lambda obs: [actor(obs), critics.min_q(obs, control)], (-1, 2 * controls), (-1,))
        critics._on_trial = False
        return critics, actor
