"""`tune`: search for better options."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from ding_lite.config.nesting import merged
from ding_lite.config.reading import ConfigSource, load_config, python_file_of
from ding_lite.entry.resume import Resume
from ding_lite.model.custom import custom_module
from ding_lite.tuning.conclusion import Tuning
from ding_lite.tuning.study import Study
from ding_lite.worker.callbacks import Callback
from ding_lite.worker.interrupts import Terminated


def tune(
    cfg: ConfigSource,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    resume: Resume = False,
    model: nn.Module | None = None,
    encoder: nn.Module | None = None,
    callbacks: Iterable[Callback] = (),
) -> Tuning:
    """Try other options, retrain the best few and `cfg` itself on fresh seeds, and return the best config.

    `trials` and `seconds` limit the whole study, and win over the config's `tune` section. Each trial gets its own
    copy of `model`, `encoder` and `callbacks`. `resume=True` continues the newest study in `exp_name`.
    """
    limits = {key: value for key, value in dict(trials=trials, seconds=seconds).items() if value is not None}
    config = merged(load_config(cfg), {"tune": limits})
    source = python_file_of(cfg) if isinstance(cfg, str | os.PathLike) else None
    custom = custom_module(model, encoder)
    study = Study(config, resume, _call_that_resumes, source, custom, callbacks)
    try:
        return study.run()
    except Terminated:
        raise SystemExit(128 + signal.SIGTERM) from None


def _call_that_resumes(folder: Path) -> str:
    return f"tune(cfg, ..., resume={str(folder)!r})"
