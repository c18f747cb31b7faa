"""The networks of the off-policy actor-critic algorithms."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor, nn

from ding_lite.config.schema import Depth, Width
from ding_lite.engine.modes import eval_mode
from ding_lite.model.settings import AtomsConfig, ModelConfig
from ding_lite.model.trunk import Trunk

_LAST_LAYER_BOUND = 3e-3  # so that the first actions sit near the centre, where tanh still has a gradient


class ActorSizes(ModelConfig):
    actor_head_hidden_size: Width = 256
    """The width of the actor's hidden layers."""
    actor_head_layer_num: Depth = 1
    """The number of the actor's hidden layers, not counting the first."""


class QActorCriticConfig(ActorSizes):
    critic_head_hidden_size: Width = 256
    """The width of each critic's hidden layers."""
    critic_head_layer_num: Depth = 1
    """The number of each critic's hidden layers, not counting the first."""
    twin_critic: bool = True
    """Train two critics, and use the lower of their values in targets."""


class CategoricalCriticsConfig(AtomsConfig, QActorCriticConfig):
    n_atom: int = Field(default=101, ge=2, le=65_536)


class ActorNetwork(nn.Module):
    """An encoder and an MLP: observations → (B, outputs)."""

    def __init__(self, trunk: Trunk, outputs: int, cfg: ActorSizes) -> None:
        super().__init__()
        self.encoder = trunk.for_actor(())
        hidden = [cfg.actor_head_hidden_size] * (cfg.actor_head_layer_num + 1)
        self.mlp = trunk.head([self.encoder.width, *hidden, outputs], cfg, per_choice=1)
        for parameter in nn.ModuleList(self.mlp.last_layers).parameters():
            nn.init.uniform_(parameter, -_LAST_LAYER_BOUND, _LAST_LAYER_BOUND)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        return self.mlp(self.encoder(obs))


class Critics(nn.Module):
    """One or two Q-networks that share an encoder, for continuous actions (controls) or discrete ones (choices).

    In a team, each row's critic also sees its teammates' controls. `acts` is for a policy that has no actor, and
    chooses its actions by these critics.
    """

    teammates: Tensor

    def __init__(self, trunk: Trunk, controls: int, choices: int, cfg: QActorCriticConfig, acts: bool = False) -> None:
        super().__init__()
        self.encoder = trunk.for_actor(()) if acts else trunk.for_critic(())
        self._agents = agents = trunk.inputs.agents
        self.register_buffer("teammates", (1 - torch.eye(agents)).repeat_interleave(controls, 1), persistent=False)
        hidden = [cfg.critic_head_hidden_size] * (cfg.critic_head_layer_num + 1)
        widths = [self.encoder.width + controls * (1 + agents), *hidden, choices or 1]
        count = 2 if cfg.twin_critic else 1
        per_choice = 1 if choices > 1 else 0
        self.members = nn.ModuleList(trunk.head(widths, cfg, per_choice) for _ in range(count))

    def forward(self, obs: Mapping[str, Tensor], control: Tensor | None = None) -> Tensor:
        """Each critic's Q-values: (critics, batch) for continuous actions `control`, (batch, action size).

        Without `control` it values every discrete action: (critics, batch, choices). With several actions for each row,
        (batch, samples, action size), the result is (critics, batch, samples).
        """
        x = self.encoder(obs)
        if control is not None:
            if control.ndim == 3:
                x = x.repeat_interleave(control.shape[1], 0)
            x = self._joined(x, control.flatten(0, -2))
        q = torch.stack([member(x) for member in self.members])
        return q if control is None else q.view(-1, *control.shape[:-1])

    def min_q(self, obs: Mapping[str, Tensor], control: Tensor, first_only: bool = False) -> Tensor:
        """The lowest of the critics' Q-values for `control`, (batch,), or with `first_only` the first critic's.

        It is for an actor's loss, so no gradient reaches the encoder.
        """
        with eval_mode(self):
            with torch.no_grad():
                features = self.encoder(obs)
            x = self._joined(features, control)
            members = [self.members[0]] if first_only else self.members
            values = [self._value(member(x)) for member in members]
        return (torch.minimum(*values) if len(values) > 1 else values[0]).squeeze(1)

    def _value(self, output: Tensor) -> Tensor:
        """The Q-value, (B, 1), that one critic's output stands for."""
        return output

    def _joined(self, features: Tensor, control: Tensor) -> Tensor:
        """A critic's input: the features, the row's own controls, and in a team the teammates' controls."""
        if not self._agents:
            return torch.cat([features, control], 1)
        # Detached, so that an agent's reward moves only its own action.
        others = control.detach().reshape(-1, 1, self.teammates.shape[1]) * self.teammates
        return torch.cat([features, control, others.flatten(0, 1)], 1)


class CategoricalCritics(Critics):
    """Distributional critics: obs and controls → logits over the returns in `support`, (critics, batch, atoms)."""

    support: Tensor

    def __init__(self, trunk: Trunk, controls: int, cfg: CategoricalCriticsConfig) -> None:
        super().__init__(trunk, controls, cfg.n_atom, cfg)
        self.register_buffer("support", torch.linspace(cfg.v_min, cfg.v_max, cfg.n_atom), persistent=False)

    def forward(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:  # type: ignore[override]
        x = self._joined(self.encoder(obs), control)
        return torch.stack([member(x) for member in self.members])

    def _value(self, output: Tensor) -> Tensor:
        return output.softmax(1) @ self.support[:, None]
