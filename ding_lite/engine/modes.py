"""Train and eval modes. A policy is in eval mode, except in the passes of an update that are learnt from."""

from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """For a pass within an update that must drop nothing, and leave batch norm's statistics alone."""
    learning = [vars(part) for part in network.modules() if part.training]
    for attributes in learning:
        attributes["training"] = False
    try:
        yield
    finally:
        for attributes in learning:
            attributes["training"] = True
