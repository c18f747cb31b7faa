"""`DataPlan`: how much data an algorithm collects, and whether it learns from rollouts, replay or given data.

A config's `data_plan` method makes it. The collector and the learner read the plan, never the config.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

from ding_lite.data.dataset import TableOptions

LONGEST_COLLECTION = 50_000  # steps, for an algorithm that counts episodes, in case they do not end


@dataclass(frozen=True)
class Collection:
    """How much is collected at a time: `count` samples of `sample_steps` env steps each, or `count` episodes."""

    count: int
    sample_steps: int = 1
    warm_up: int = 0  # env steps with the policy's `random` actions
    key: Literal["n_sample", "n_episode"] = "n_sample"
    group_size: int = 0  # a language model's completions of one prompt, which stay together

    @property
    def steps(self) -> int:
        return self.count * self.sample_steps if self.key == "n_sample" else LONGEST_COLLECTION

    @property
    def episodes(self) -> float:
        return inf if self.key == "n_sample" else self.count


@dataclass(frozen=True)
class Rollouts:
    """On-policy data: each collection is learnt from once, through the policy's `minibatches`."""


@dataclass(frozen=True)
class Prioritised:
    """Prioritised replay's settings: `alpha` is the exponent of the priorities."""

    alpha: float
    beta: float | None  # the importance weights' exponent at the start; None for no such weights
    anneal_step: int  # gradient steps until `beta` reaches 1


@dataclass(frozen=True)
class Relabelling:
    """Hindsight replay's settings: the share `ratio` of samples gets a goal from up to `horizon` steps later."""

    ratio: float
    horizon: int


@dataclass(frozen=True)
class Dataset:
    """Logged transitions to learn from: where they are, and how to read them."""

    source: Any = ""  # a path or a DataFrame; empty where the task has the data
    columns: Mapping[str, Any] = field(default_factory=dict)  # of a table
    epochs: int | None = None
    needs_rewards: bool = True
    option: str = "policy.collect.data_path"  # where the config gives `source`
    table_options: TableOptions = field(default_factory=TableOptions)  # how to read a table's file


@dataclass(frozen=True)
class EnvData:
    """Data that a training env holds whole, and returns from its `training_data` method."""


@dataclass(frozen=True)
class Demonstrations:
    """Demonstrations to mix into replay: `per_batch` of the samples in each batch come from `dataset`."""

    dataset: Dataset
    per_batch: int


@dataclass(frozen=True)
class Replay:
    """Off-policy data: after each collection, `updates` batches are drawn from a buffer of `size` samples."""

    size: int
    updates: int
    max_use: int | None = None
    priorities: Prioritised | None = None
    hindsight: Relabelling | None = None
    sequences: bool = False  # `update` then gets a `SequenceBatch`
    burn_in: int = 0
    demonstrations: Demonstrations | None = None


Source = Rollouts | Replay | Dataset | EnvData


@dataclass(frozen=True)
class DataPlan:
    source: Source
    collection: Collection | None  # None if nothing is collected
    batch_size: int
    gamma: float = 1.0
    nstep: int = 1
    ignores_endings: bool = False

    @property
    def warm_up(self) -> int:
        return self.collection.warm_up if self.collection else 0

    @property
    def dataset(self) -> Dataset | None:
        """The offline dataset or the demonstrations, if the algorithm learns from either."""
        if isinstance(self.source, Replay) and self.source.demonstrations:
            return self.source.demonstrations.dataset
        return self.source if isinstance(self.source, Dataset) else None

    @property
    def sequence_steps(self) -> int:
        """The steps that are learnt from in each sequence of the replay buffer. 0 if it is not read in sequences."""
        if isinstance(self.source, Replay) and self.source.sequences and self.collection:
            return self.collection.sample_steps - self.source.burn_in
        return 0

    @property
    def epochs(self) -> int | None:
        return self.source.epochs if isinstance(self.source, Dataset) else None
