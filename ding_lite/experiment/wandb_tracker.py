"""Logging a run to Weights & Biases (extra `wandb`)."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_lite.config.describing import plain
from ding_lite.experiment.tracker_names import prefix_within, respelt, run_name
from ding_lite.utils.lazy import import_extra
from ding_lite.utils.notices import inform
from ding_lite.utils.redaction import redacted_words, without_secrets

_TAKEN_NAMES = ("step", "report", "ding_lite/step", "_step", "_runtime", "_timestamp", "_wandb")


def wandb_init() -> Any:
    """The function `wandb.init`, whose signature says which arguments the tracker takes."""
    return import_extra("wandb", "wandb", "The tracker wandb").init


class WandBTracker:
    """Logs to a new W&B run, made by `wandb.init` with `arguments`.

    A run that the user has open, as in a sweep, is logged to instead and left open, unless `id` or `reinit` is given.
    """

    def __init__(self, **arguments: Any) -> None:
        self._wandb: Any = import_extra("wandb", "wandb", "The tracker wandb")
        self._arguments = arguments
        self._open_run = None if arguments.keys() & {"id", "reinit"} else self._wandb.run
        self._prefix = ""
        self._step_name = "step"
        self._defined: set[str] = set()

    def start(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> str:
        config = {**config, **without_secrets(self._arguments.get("config", {}))}
        if self._open_run is None:
            self._run = self._new_run(run_dir, config, earlier_id)
        else:
            self._run = self._open_run
            # The user's own options, which a sweep locks, and the user's own "step" keep their names.
            self._prefix = prefix_within(self._run.id, run_dir)
            self._step_name = "ding_lite/step"
            self._run.config.update({f"{self._prefix}ding_lite": plain(config)}, allow_val_change=True)
            if unused := sorted(self._arguments.keys() - {"config"}):
                inform(f"The metrics go to the open W&B run, which keeps its own {', '.join(unused)}.")
        return str(self._run.id)

    def log(self, step: int, values: Mapping[str, float]) -> None:
        named = {_metric_name(self._prefix + name): value for name, value in values.items()}
        for name in named.keys() - self._defined:
            # W&B's own step may never go back, but a resumed run's does.
            self._run.define_metric(name, step_metric=self._step_name)
            self._defined.add(name)
        self._run.log(named | {self._step_name: step})

    def finish(self, report: Path | None, ending: BaseException | None) -> None:
        if report:
            page = self._wandb.Html(report.read_text(encoding="utf-8"), inject=False)
            self._run.log({f"{self._prefix}report": page})
        if self._open_run is None:
            self._run.finish(exit_code=int(ending is not None))

    def _new_run(self, run_dir: Path, config: Mapping[str, Any], earlier_id: str | None) -> Any:
        arguments: dict[str, Any] = {"name": run_name(run_dir), "dir": run_dir, "reinit": "create_new"}
        if not os.environ.get("WANDB_PROJECT"):
            arguments["project"] = "ding_lite"
        if "WANDB_SAVE_CODE" not in os.environ:  # an account's default may upload the script, with any key in it
            arguments["save_code"] = False
        arguments |= self._arguments
        if earlier_id:
            arguments |= {"id": earlier_id, "resume": "allow"}
        return self._wandb.init(**arguments | {"config": config, "settings": self._settings()})

    def _settings(self) -> Any:
        users_settings = self._arguments.get("settings") or {}
        if not isinstance(users_settings, Mapping):
            users_settings = {name: getattr(users_settings, name) for name in users_settings.model_fields_set}
        settings: dict[str, Any] = {"console": "off"}
        if redacted_words(sys.argv) != sys.argv:
            settings["x_disable_meta"] = True  # W&B's description of the machine has the command line in it
        return settings | dict(users_settings)


def _metric_name(name: str) -> str:
    """`name`, respelt if it is reserved or holds a "*", which W&B reads as a wildcard."""
    return respelt(name) if name in _TAKEN_NAMES or "*" in name else name
