"""Supervised learning of the small networks that describe the logs: their actions, and what followed those."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import concatenate, take
from ding_lite.engine.compiler import Compiler
from ding_lite.engine.optimiser import Optimiser
from ding_lite.engine.replay import MOST_IN_A_ROW
from ding_lite.engine.threads import Threads
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import in_float32
from ding_lite.utils.seeding import generator_for_logs

_BATCH, _WEIGHT_DECAY = 256, 0.05
_MOST_UPDATES = 4800
_PATIENCE_IN_TURNS, _PATIENCE_IN_UPDATES, _RATE_CUTS = 5, 60, 2  # with no gain before the rate is cut
_CHECKED_SHARE, _MOST_CHECKED_ROWS = 0.2, 4096
_PIECE = 16_384  # rows at a time, so that one-hot labels never fill the memory


class Supervised(nn.Module):
    """A network with `losses`. Its batches are flat dicts."""

    learning_rate = 3e-3
    standard_errors = 1.0  # by which a gain over the first weights is discounted

    def losses(self, batch: Tensors) -> Tensor:
        """Each row's loss."""
        raise NotImplementedError

    def fit(self, columns: Arrays, rows: np.ndarray, episode: np.ndarray) -> None:
        """Learn from these `rows`, and keep the weights that do best on some episodes that are held out of them.

        A gain over the first weights, which should ignore the inputs, counts less its `standard_errors`. So a small
        table is not taken to show a pattern that is only chance.
        """
        rng = generator_for_logs()
        is_checked = rng.random(episode.max() + 1)[episode[rows]] < _CHECKED_SHARE
        if is_checked.all() or not is_checked.any():
            is_checked = np.arange(len(rows)) >= (1 - _CHECKED_SHARE) * (len(rows) - 1)
        checked = as_tensors(take(columns, rng.permutation(rows[is_checked])[:_MOST_CHECKED_ROWS]))
        learnt = rows if is_checked.all() else rows[~is_checked]
        trainer = _Trainer(self)
        turn = int(np.clip(len(learnt) // _BATCH, 2, MOST_IN_A_ROW))  # about one pass over the rows
        lowest, best, waited, cuts = 0.0, copy.deepcopy(self.state_dict()), 0, 0
        at_first = self.losses(checked).detach()
        for _ in range(_MOST_UPDATES // turn):
            trainer.learn(take(columns, rng.choice(learnt, turn * _BATCH)))
            with torch.no_grad():
                change = self.losses(checked) - at_first
            loss = float(change.mean() + self.standard_errors * change.std(correction=0) / math.sqrt(len(change)))
            waited += 1
            if loss < lowest:
                lowest, best, waited = loss, copy.deepcopy(self.state_dict()), 0
            if waited >= max(_PATIENCE_IN_TURNS, _PATIENCE_IN_UPDATES / turn):
                if cuts == _RATE_CUTS:
                    break
                waited, cuts = 0, cuts + 1
                self.load_state_dict(best)
                trainer.optimiser.schedule(0.3**cuts)
        self.load_state_dict(best)

    @torch.no_grad()
    def infer(self, columns: Arrays) -> Arrays:
        """The network's results for all the rows."""
        return in_pieces(lambda piece: {name: x.numpy() for name, x in self(as_tensors(piece)).items()}, columns)


class _Trainer(nn.Module):
    def __init__(self, network: Supervised) -> None:
        super().__init__()
        self.network = network
        self.optimiser = Optimiser(network.parameters(), network.learning_rate, 1.0, weight_decay=_WEIGHT_DECAY)
        self._compiler, self._threads = Compiler(None, quiet=True), Threads()
        self._compiler.skips_watching = True

    def learn(self, batches: Arrays) -> None:
        """Make an update on each `_BATCH` rows."""
        done, updates = 0, rows_in(batches) // _BATCH
        while done < updates:
            rest = {key: array[done * _BATCH :] for key, array in batches.items()}
            first = as_tensors({key: array[:_BATCH] for key, array in rest.items()})
            repeat = self._compiler.repeater(self, first, None)
            made = len(repeat(rest, updates - done)) if repeat else 0
            if not made:
                self._compiler.update(self, self._update, first, None, self._threads)
            done += made or 1

    def _update(self, batch: Tensors) -> Tensors:
        loss = self.network.losses(batch).mean()
        return self.optimiser.step(loss, loss=loss)


def in_pieces(function: Callable[[Arrays], Arrays], columns: Arrays) -> Arrays:
    starts = range(0, rows_in(columns), _PIECE)
    return concatenate([function({key: x[start : start + _PIECE] for key, x in columns.items()}) for start in starts])


def as_tensors(arrays: Arrays) -> Tensors:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


@contextmanager
def same_first_weights() -> Iterator[None]:
    """Networks that are built in the block start alike each time, and leave torch's generator as it was."""
    with torch.random.fork_rng(devices=[]), in_float32():
        torch.default_generator.manual_seed(0)
        yield
