"""The keys of the config's `env` section that are ours. Any other key belongs to the user's env."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from ding_lite.config.schema import EnvCount, Schema
from ding_lite.envs.contract.sequences import SEQUENCE_KEYS
from ding_lite.envs.manager.settings import ManagerConfig

WRAPPERS = "wrappers"
WRAPPING_KEYS = (WRAPPERS, *SEQUENCE_KEYS)
"""These keys are ours too, unless the env declares one of the same name."""


class EnvConfig(Schema):
    model_config = ConfigDict(extra="allow")

    type: Any = None
    """A registered name; a `BaseEnv`, Gymnasium or `VectorEnv` class; a function that makes one; or `module:name`."""
    env_id: str | int | None = None
    """Without `type`: the Gymnasium env to make."""
    import_names: list[str] = []
    """Modules to import first, for an env that one of them registers."""
    collector_env_num: EnvCount = 8
    """Training envs."""
    evaluator_env_num: Annotated[int, Field(ge=0, le=100_000)] = 5
    """Evaluation envs; never more than the episodes. With 0, evaluation borrows the training envs."""
    n_evaluator_episode: EnvCount = 10
    """Episodes in each evaluation. By default at least one for each evaluation env."""
    stop_value: float | None = None
    """Stop once an evaluation's mean return reaches this."""
    act_scale: bool = False
    """The `BaseEnv` rescales continuous actions itself, and gets them in [-1, 1]."""
    manager: ManagerConfig = ManagerConfig()
