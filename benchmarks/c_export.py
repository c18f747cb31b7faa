"""A 64×64 policy as C: its size and stack on a Cortex-M4, and its time on this machine.

It needs `cc`, and Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

from ding_lite import serial_pipeline

CORTEX_M4 = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-Os"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
WORKLOADS: dict[str, dict[str, Any]] = {
    "Default ppo, Acrobot": dict(env=dict(env_id="Acrobot-v1"), policy=dict(type="ppo")),
    "ppo with tanh, Pendulum": dict(
        env=dict(env_id="Pendulum-v1"), policy=dict(type="ppo", model=dict(activation="tanh", norm_type=None))
    ),
}
_TIMER = """
#include <stdio.h>
#include <time.h>
#include "policy.h"

int main(void) {
    float obs[POLICY_OBS_SIZE] = {0};
    ACTION action[POLICY_ACTION_SIZE];
    clock_t started = clock();
    for (int call = 0; call < 200000; call++) {
        obs[call % POLICY_OBS_SIZE] = (float)(call % 17) / 17;
        policy_act(obs, action);
    }
    printf("%f", 1e6 * (double)(clock() - started) / CLOCKS_PER_SEC / 200000);
    return policy_self_test();
}
"""


def output_of(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def measure(config: dict[str, Any]) -> str:
    policy = serial_pipeline(config | dict(exp_name="run", log_level="error"), max_env_step=4096)
    described = policy.export("policy.c")
    weights = int(re.findall(r"([\d,]+) bytes of constants", Path("policy.h").read_text())[0].replace(",", ""))
    output_of(*CORTEX_M4, *STRICT, "-fstack-usage", "-c", "policy.c")
    stack = max(int(line.split()[1]) for line in Path("policy.su").read_text().splitlines())
    linking = ["-nostartfiles", "--specs=nano.specs", "-Wl,--entry=policy_self_test", "-lm"]
    output_of(*CORTEX_M4, "policy.o", *linking, "-o", "policy.elf")
    flash = sum(map(int, output_of("arm-none-eabi-size", "policy.elf").splitlines()[1].split()[:2]))
    Path("timer.c").write_text(_TIMER)
    action_type = "int32_t" if "int32_t *action" in described else "float"
    output_of("cc", "-O2", f"-DACTION={action_type}", "timer.c", "policy.c", "-lm", "-o", "timer")
    microseconds = median(float(output_of("./timer")) for _ in range(5))
    return f"{weights:,} bytes of weights, {flash - weights:,} more of flash, {stack:,} of stack; {microseconds:.2f} µs"


def main() -> None:
    for name, config in WORKLOADS.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(f"{name}: {measure(config)}")


if __name__ == "__main__":
    main()
