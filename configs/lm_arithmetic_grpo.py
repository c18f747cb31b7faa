"""GRPO on sums of two-digit numbers, sized for a small CPU (extra `lm`)."""

import random
from typing import Any


def sums() -> list[dict[str, Any]]:
    # Only b ≤ a, so that the model never trains on a held-out sum with its numbers swapped.
    pairs = [(a, b) for a in range(10, 100) for b in range(10, a + 1)]
    random.Random(0).shuffle(pairs)
    system = dict(role="system", content="You add numbers.")
    return [dict(messages=[system, dict(role="user", content=f"What is {a} + {b}?")], answer=a + b) for a, b in pairs]


main_config = dict(
    exp_name="runs/lm_arithmetic_grpo",
    max_train_iter=60,
    env=dict(data=sums, rewards=["exact_answer"], n_evaluator_episode=200),
    policy=dict(
        type="grpo",
        model=dict(name="HuggingFaceTB/SmolLM2-135M-Instruct", lora=dict()),
        collect=dict(n_sample=64, group_size=8, max_completion_len=16),
        learn=dict(learning_rate=2e-4, lr_scheduler=dict(type="linear", min_lr_lambda=0.2)),
        eval=dict(evaluator=dict(eval_freq=20)),
    ),
)
