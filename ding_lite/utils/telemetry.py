"""Turns off the telemetry of the libraries that ding_lite loads."""

import os

SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def switch_off_telemetry() -> None:
    """Set each environment variable in `SWITCHES` that the user has not set.

    Call this first, since the libraries read the variables on import.
    """
    for name, value in SWITCHES.items():
        os.environ.setdefault(name, value)
