"""Adapters that let a `model=` written for DI-engine replace an algorithm's built-in networks.

In DI-engine's protocol, a model's `forward` takes a `mode`, or returns a dict with the key "logit".
"""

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

_ENVS_WITH_SCALED_IMAGES = ("atari", "carracing")  # DI-engine's versions give images channels first and in [0, 1]
_UNSUPPORTED_OPTIONS = ("multi_agent", "noisy_net", "model.lstm_type")


def with_di_engines_protocol(
    kind: type[Policy], cfg: PolicyConfig, spec: EnvSpec, model: nn.Module, built_in_env: str | None
) -> type[Policy]:
    """The policy class to use with `model`: `kind`, or a subclass of it if `model` follows DI-engine's protocol."""
    if not _follows_di_engine_protocol(model, spec):
        return kind
    mixin = _MIXINS.get(built_in_base(cfg.type))
    options = flattened(cfg.model_dump())
    unsupported = [key for key in _UNSUPPORTED_OPTIONS if options.get(key)]
    if mixin is None or unsupported:
        obstacle = f"policy.{unsupported[0]}" if unsupported else cfg.type
        raise ConfigError(
            f"model ({type(model).__name__}) follows DI-engine's protocol, which works with dqn, a2c, ppo, impala and "
            f"sac, but not with {obstacle}. docs/networks.md says what to return."
        )
    return type(kind.__name__, (mixin, kind), {"obs_as_given": built_in_env not in _ENVS_WITH_SCALED_IMAGES})


def _follows_di_engine_protocol(model: nn.Module, spec: EnvSpec) -> bool:
    if "mode" in inspect.signature(model.forward).parameters:
        return True
    for as_given in (True, False):  # the model may expect images in the env's layout, or channels first
        if _returns_logit(model, Inputs(spec.obs, False, as_given=as_given, one_hot_always=True)):
            return True
    return False


def _returns_logit(model: nn.Module, inputs: Inputs) -> bool:
    try:
        with torch.no_grad():
            result = model.cpu().eval()(inputs.layout.nest(_zero_observations(inputs)))
    except Exception:
        return False  # the model is next tried as an ordinary `model=`, and that trial explains the error
    return isinstance(result, Mapping) and "logit" in result


def _zero_observations(inputs: Inputs, device: torch.device | str = "cpu") -> Tensors:
    return {key: torch.zeros(TRIAL_ROWS, *shape, device=device) for key, shape in inputs.shapes.items()}


class _ModelAdapter(nn.Module):
    """The base of the networks that call a DI-engine model and convert its results to an algorithm's form.

    `owned` is the part of the model whose parameters and buffers this network trains and saves.
    """

    def __init__(self, policy: Policy, model: nn.Module, owned: nn.Module) -> None:
        super().__init__()
        self.owned = owned
        self._model = [policy.placed(model).eval()]  # in a list, so that torch does not register it as a submodule
        self._layout = policy.inputs.layout
        # Off for the trial on zeros, which need not be an observation that the model can handle.
        self.refuses_nan = False

    def call(self, obs: Mapping[str, Tensor], action: Tensor | None = None, **mode: str) -> Any:
        """The model's raw result for these observations, and for a critic these actions."""
        model = self._model[0]
        inputs = self._layout.nest(obs)
        if action is not None:
            inputs = {"obs": inputs, "action": action}
        result = model(inputs, **mode)
        if MASK in result and MASK not in obs:
            raise ValueError("it returns an action_mask, but exploring needs that as obs['action_mask']")
        if self.refuses_nan:
            for tensor in _batched_tensors_in(result):
                refuse_nan(f"model ({type(model).__name__})", model, obs, tensor)
        return result

    def check_shapes(
        self, policy: Policy, protocol: str, run: Callable[[Tensors], list[Any]], shapes: list[tuple[int, ...]]
    ) -> None:
        """Call `run` on a batch of zeros, and refuse the model unless the results have these `shapes` for each row.

        `protocol` tells the user what the model should have returned.
        """
        obs = _zero_observations(policy.inputs, policy.device)
        obs_shapes = shapes_in(self._layout.nest(obs))
        subject = f"model ({type(self._model[0]).__name__}), given observations of shape {obs_shapes},"
        try:
            with torch.no_grad():
                results = run(obs)
        except Exception as error:
            raise ConfigError(f"{subject} led to {type(error).__name__}: {error}. {protocol}") from error
        if shapes_in(results) != [(TRIAL_ROWS, *shape) for shape in shapes]:
            raise ConfigError(f"{subject} gave results that do not fit {policy.spec.action}. {protocol}")
        self.refuses_nan = True


def _batched_tensors_in(result: object) -> list[Tensor]:
    """The tensors with at least one axis, at any depth of dicts, lists and tuples."""
    if isinstance(result, Tensor):
        return [result] if result.ndim else []
    if isinstance(result, Mapping):
        result = list(result.values())
    tensors = []
    if isinstance(result, list | tuple):
        for part in result:
            tensors += _batched_tensors_in(part)
    return tensors


def _flat_logit(logit: Any) -> Tensor:
    """Any of DI-engine's forms of "logit" as one (B, width) tensor: logits, then means, then log deviations."""
    if isinstance(logit, Mapping):
        if "mu" in logit:
            return torch.cat([logit["mu"], logit["sigma"].log().expand_as(logit["mu"])], 1)
        logit = [logit["action_type"], logit["action_args"]]
    if isinstance(logit, list | tuple):
        return torch.cat([_flat_logit(part) for part in logit], 1)
    return logit


class _QNetwork(_ModelAdapter):
    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        return _flat_logit(self.call(obs)["logit"])


class _ActorCritic(_ModelAdapter):
    def forward(self, obs: Mapping[str, Tensor], state: None, with_value: bool = True) -> Prediction:
        if not with_value:
            return Prediction(_flat_logit(self.call(obs, mode="compute_actor")["logit"]))
        result = self.call(obs, mode="compute_actor_critic")
        return Prediction(_flat_logit(result["logit"]), result["value"].reshape(-1))


class _Actor(_ModelAdapter):
    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        mu, sigma = self.call(obs, mode="compute_actor")["logit"]
        return _flat_logit({"mu": mu, "sigma": sigma})


class _Critics(_ModelAdapter):
    def forward(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:
        """Each critic's Q-values, of shape (critics, B)."""
        q_values = self.call(obs, control, mode="compute_critic")["q_value"]
        if not isinstance(q_values, list | tuple):
            q_values = [q_values]
        return torch.stack([values.reshape(-1) for values in q_values])

    def min_q(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:
        with eval_mode(self):
            return self(obs, control).amin(0)


class _DiEngineModelMixin(Policy):
    """The base of the mixins that make an algorithm use a DI-engine model in place of its own networks.

    `with_di_engines_protocol` puts such a mixin before the algorithm's class.
    """

    def takes_whole_model(self) -> bool:
        return True


class _DQNMixin(_DiEngineModelMixin):
    def make_network(self, model: nn.Module) -> nn.Module:
        network = _QNetwork(self, model, owned=model)
        choices = self.outputs.choices
        protocol = f"For dqn, forward(obs) returns {{'logit': (B, {choices})}}."
        network.check_shapes(self, protocol, lambda obs: [network(obs)], [(choices,)])
        return network


class _PolicyGradientMixin(_DiEngineModelMixin):
    def make_network(self, model: nn.Module) -> nn.Module:
        network = _ActorCritic(self, model, owned=model)
        width = self.outputs.choices + 2 * self.outputs.controls
        protocol = (
            "forward(obs, mode='compute_actor') returns {'logit': (B, choices)}, or {'logit': {'mu':, 'sigma':}} for "
            "continuous actions, and mode='compute_actor_critic' adds 'value': (B,)."
        )

        def run_both_modes(obs: Tensors) -> list[Tensor]:
            logit_alone, *_ = network(obs, None, with_value=False)
            logit, value, *_ = network(obs, None)
            return [logit_alone, logit, value]

        network.check_shapes(self, protocol, run_both_modes, [(width,), (width,), ()])
        return network


class _SACMixin(_DiEngineModelMixin):
    def make_networks(self, actor_outputs: int, model: nn.Module) -> tuple[nn.Module, nn.Module]:
        protocol = (
            "For sac, it has the submodules actor and critic; forward(obs, mode='compute_actor') returns {'logit': "
            "[mu, sigma]}; and forward({'obs':, 'action':}, mode='compute_critic') returns {'q_value': [q1, q2]}."
        )
        actor_part = getattr(model, "actor", None)
        critic_part = getattr(model, "critic", None)
        if not (isinstance(actor_part, nn.Module) and isinstance(critic_part, nn.Module)):
            raise ConfigError(f"model ({type(model).__name__}) lacks a submodule. {protocol}")
        self.model = self.placed(model)

        # A shared encoder learns from the critics alone, as in SAC-AE (Yarats et al. 2021).
        in_critic = set(critic_part.parameters())
        only_in_actor = [weight for weight in actor_part.parameters() if weight not in in_critic]
        actor = _Actor(self, model, owned=nn.ParameterList(only_in_actor))
        critics = _Critics(self, model, owned=critic_part)

        controls = self.outputs.controls
        control = torch.zeros(TRIAL_ROWS, controls, device=self.device)
        actor.check_shapes(self, protocol, lambda obs: [actor(obs), critics.min_q(obs, control)], [(2 * controls,), ()])
        critics.refuses_nan = True  # the actor's trial covered the critics too
        return critics, actor


_MIXINS: dict[str, type[Policy]] = {
    "dqn": _DQNMixin,
    "a2c": _PolicyGradientMixin,
    "ppo": _PolicyGradientMixin,
    "impala": _PolicyGradientMixin,
    "sac": _SACMixin,
}
