"""Train and eval modes. A policy is in eval mode, except in the passes of an update that are learnt from."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from torch import nn

STAYS_IN_EVAL = "_ding_lite_stays_in_eval"  # on the module itself, so that copies and later runs have it too


def note_parts_in_eval(model: nn.Module) -> None:
    """Mark the parts of the user's network that are in eval mode, so that `training_mode` leaves them in it.

    If the whole network is in eval mode, as it is after loading, only the frozen parts are marked.
    """
    for part in model.modules():
        weights = list(part.parameters())
        is_frozen = bool(weights) and not any(weight.requires_grad for weight in weights)
        if model.training:
            vars(part)[STAYS_IN_EVAL] = not part.training
        elif is_frozen:
            for inner in part.modules():
                vars(inner)[STAYS_IN_EVAL] = not inner.training


@contextmanager
def training_mode(policy: nn.Module) -> Iterator[None]:
    """Turn dropout and batch norm's learning on within this context, except in parts marked `STAYS_IN_EVAL`.

    A part that is already in training mode was put there by the user, and so loses its mark.
    """
    parts = list(policy.modules())
    for part in parts:
        if part.training:
            vars(part).pop(STAYS_IN_EVAL, None)
    policy.train()
    for part in parts:
        if vars(part).get(STAYS_IN_EVAL):
            part.training = False
    try:
        yield
    finally:
        policy.eval()


def eval_mode(network: nn.Module) -> AbstractContextManager[None]:
    """Within this context, `network` applies no dropout and does not update batch norm's statistics."""
    return _switched(network.modules(), False)


def batch_statistics(network: nn.Module) -> AbstractContextManager[None]:
    """Within this context, the batch norms of a target `network` use each batch's own statistics."""
    norms = (part for part in network.modules() if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d))
    return _switched((norm for norm in norms if not vars(norm).get(STAYS_IN_EVAL)), True)


@contextmanager
def _switched(parts: Iterable[nn.Module], training: bool) -> Iterator[None]:
    """Set each part's `training` flag within this context. `vars` avoids the slow `nn.Module.__setattr__`."""
    switched = [vars(part) for part in parts if part.training != training]
    for attributes in switched:
        attributes["training"] = training
    try:
        yield
    finally:
        for attributes in switched:
            attributes["training"] = not training
