"""One measurement for `lm`: `lm_rate.py LIBRARY` prints the seconds that a GRPO step takes.

Both sides train SmolLM2-135M-Instruct in float32 under the same LoRA, on the same prompts, with 4 prompts of 8
completions of up to 32 tokens in a step, in passes of 16, with no KL term. The reward is random, so that no group's
rewards are all equal and ding_lite can skip no row. The first step is not timed.
"""

import json
import random
import runpy
import sys
import time
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS = 4
LENGTH = 32
SUMS = runpy.run_path(str(Path(__file__).parent.parent / "configs" / "lm_arithmetic_grpo.py"))["sums"]()
ROWS = [dict(prompt=row["messages"]) for row in SUMS[:100]]
STEP_END_TIMES: list[float] = []
COMPLETION_LENGTHS: list[int] = []


def noise(completion_ids: list[list[int]], **_: Any) -> list[float]:
    if len(completion_ids) == 32:  # a training step, and not an evaluation
        COMPLETION_LENGTHS.extend(map(len, completion_ids))
    return [random.random() for _ in completion_ids]


def ding_lite() -> None:
    from ding_lite import Callback, serial_pipeline
    from ding_lite.worker import Run

    class Timer(Callback):
        def after_update(self, run: Run, metrics: dict[str, float]) -> None:
            STEP_END_TIMES.append(time.perf_counter())

    policy = dict(
        type="grpo",
        model=dict(name=MODEL, lora=dict(r=16, lora_alpha=32)),
        collect=dict(n_sample=32, group_size=8, max_completion_len=LENGTH),
        learn=dict(learning_rate=1e-6, micro_batch_size=16, loss_aggregation="token-mean"),
    )
    env = dict(data=ROWS, rewards=[noise], n_evaluator_episode=1)
    serial_pipeline(dict(env=env, policy=policy, log_level="error"), max_train_iter=STEPS, callbacks=[Timer()])


def trl(continuous_batching: bool) -> None:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    class Timer(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            STEP_END_TIMES.append(time.perf_counter())

    settings = GRPOConfig(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=2,
        num_generations=8,
        max_completion_length=LENGTH,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,  # its default, True, would be slower
        use_transformers_continuous_batching=continuous_batching,
        model_init_kwargs=dict(dtype="float32"),
        save_strategy="no",
        report_to=[],
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    GRPOTrainer(MODEL, noise, settings, Dataset.from_list(ROWS), peft_config=lora, callbacks=[Timer()]).train()


if __name__ == "__main__":
    library = sys.argv[1]
    if library == "ding_lite":
        ding_lite()
    else:
        trl(continuous_batching=library != "TRL")
    seconds = (STEP_END_TIMES[-1] - STEP_END_TIMES[0]) / (STEPS - 1)
    tokens = sum(COMPLETION_LENGTHS) / len(COMPLETION_LENGTHS)
    print("\n" + json.dumps({"seconds": seconds, "tokens": tokens}))
