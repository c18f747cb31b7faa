"""What a run leaves behind and shows: its folder, checkpoints, metrics, progress and report."""

from ding_lite.experiment.run_folder import newer_run
from ding_lite.experiment.section import ReportSection

__all__ = ["ReportSection", "newer_run"]
