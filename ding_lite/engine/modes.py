"""Train and eval modes. A policy is in eval mode, except in the passes of an update that are learnt from."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from torch import nn

STAYS_IN_EVAL = "_ding_lite_stays_in_eval"  # on the module itself, so that copies and later runs have it too


def note_parts_in_eval(model: nn.Module) -> None:
    """Those of the user's network stay so. If the whole is in eval mode, as after loading, only frozen parts do."""
    for part in model.modules():
        if model.training:
            vars(part)[STAYS_IN_EVAL] = not part.training
        elif (weights := list(part.parameters())) and not any(weight.requires_grad for weight in weights):
            for inner in part.modules():
                vars(inner)[STAYS_IN_EVAL] = not inner.training


@contextmanager
def training_mode(policy: nn.Module) -> Iterator[None]:
    """Dropout and batch norm act only within this. A part found in training mode was put there by the user."""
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
    """For a pass within an update that must drop nothing, and leave batch norm's statistics alone."""
    return _switched(network.modules(), False)


def batch_statistics(network: nn.Module) -> AbstractContextManager[None]:
    """For a pass of a target network whose batch norms must use the batch's own statistics."""
    norms = (part for part in network.modules() if isinstance(part, nn.BatchNorm1d | nn.BatchNorm2d))
    return _switched((norm for norm in norms if not vars(norm).get(STAYS_IN_EVAL)), True)


@contextmanager
def _switched(parts: Iterable[nn.Module], training: bool) -> Iterator[None]:
    others = [vars(part) for part in parts if part.training != training]
    for attributes in others:
        attributes["training"] = training
    try:
        yield
    finally:
        for attributes in others:
            attributes["training"] = not training
