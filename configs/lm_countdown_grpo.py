"""GRPO on the Countdown game with three numbers (extra `lm`). A model this small learns little of it."""

import random
from typing import Any

EXAMPLE = [
    dict(role="system", content="Reply with one expression."),
    dict(role="user", content="Make 9 from 4, 7, 2."),
    dict(role="assistant", content="4 + 7 - 2"),
]


def games() -> list[dict[str, Any]]:
    rng = random.Random(0)
    rows: list[dict[str, Any]] = []
    while len(rows) < 3000:
        numbers = [rng.randint(1, 12) for _ in range(3)]
        a, b, c = numbers
        target = rng.choice([a + b + c, a + b - c, a - b + c, a * b + c, a * b - c])
        if target > 0:
            question = dict(role="user", content=f"Make {target} from {a}, {b}, {c}.")
            rows.append(dict(messages=[*EXAMPLE, question], nums=numbers, target=target))
    return rows


main_config = dict(
    exp_name="runs/lm_countdown_grpo",
    max_train_iter=60,
    env=dict(data=games, rewards=["countdown"], n_evaluator_episode=100),
    policy=dict(
        type="grpo",
        model=dict(name="HuggingFaceTB/SmolLM2-135M-Instruct", lora=dict()),
        collect=dict(n_sample=64, group_size=8, max_completion_len=14),
        learn=dict(learning_rate=2e-4),
        eval=dict(evaluator=dict(eval_freq=20)),
    ),
)
