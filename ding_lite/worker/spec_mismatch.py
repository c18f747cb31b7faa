"""The error for training and evaluation envs that one policy cannot both play."""

from ding_lite.envs.contract.errors import EnvError


class SpecMismatch(EnvError):
    """The training envs and the evaluation envs differ in their observations or actions."""
