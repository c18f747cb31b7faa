"""A reward model that prefers positive text, for `lm_sentiment_ppo.py` (extra `lm`).

Its pairs are model-labelled: distilgpt2 continues each prompt four times, and a classifier ranks the texts.
"""

import itertools
import json
from pathlib import Path
from typing import Any

WRITER, LABELLER = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIRS = Path("runs/lm_sentiment_pairs.json")
THINGS = (
    "film book album hotel restaurant phone game concert laptop museum show trip course camera play car flat coffee "
    "service app"
)
OPENINGS = [
    "The {} was",
    "This {} is",
    "I thought the {}",
    "My review of the {}:",
    "After a week with the {}, I",
    "To be honest, the {}",
    "What I remember about the {} is",
    "My sister said that the {}",
    "Everyone talks about this {}, and",
    "The new {} has",
    "For the price, the {}",
    "When I first saw the {}, I",
    "Overall, the {}",
    "We tried the {} and",
    "Compared with the last one, this {}",
    "In the end, the {}",
    "If you ask me, that {}",
    "The first thing about the {} is",
    "Last night's {}",
    "People who know this {} say",
    "I had doubts about the {}, and",
    "A year later, the {}",
    "As for the {}, it",
    "The verdict on the {} is that",
    "Here is how the {} went:",
]


def labelled_pairs(prompts: list[str]) -> list[dict[str, Any]]:
    import torch
    from transformers import pipeline

    writer, labeller = pipeline("text-generation", WRITER), pipeline("text-classification", LABELLER, top_k=None)
    writer.tokenizer.padding_side, writer.tokenizer.pad_token = "left", writer.tokenizer.eos_token  # type: ignore[union-attr]
    sampling = dict(do_sample=True, temperature=1.0, top_k=0, max_new_tokens=20, num_return_sequences=4)
    rows = []
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        written = writer(prompts, batch_size=16, return_full_text=False, **sampling)
    for prompt, group in zip(prompts, written):
        texts = [each["generated_text"] for each in group]
        labels: Any = labeller([prompt + text for text in texts], batch_size=4)
        positive = [next(x["score"] for x in scores if x["label"] == "POSITIVE") for scores in labels]
        ranked = sorted((score, text) for score, text in zip(positive, texts) if text.strip())
        for (low, rejected), (high, chosen) in zip(ranked[:2], reversed(ranked)):
            if high - low > 0.2:
                rows.append(dict(prompt=prompt, chosen=chosen, rejected=rejected))
    return rows


def pairs() -> list[dict[str, Any]]:
    """Written once, and kept."""
    if not PAIRS.exists():
        prompts = [opening.format(thing) for opening, thing in itertools.product(OPENINGS, THINGS.split())]
        print(f"Writing and labelling pairs for {PAIRS}. This takes some minutes, once.", flush=True)
        PAIRS.parent.mkdir(exist_ok=True)
        PAIRS.write_text(json.dumps(labelled_pairs(prompts), indent=1))
    return json.loads(PAIRS.read_text())


main_config = dict(
    exp_name="runs/lm_sentiment_reward_model",
    env=dict(data=pairs, n_evaluator_episode=90),
    policy=dict(
        type="reward_model",
        model=dict(name=WRITER, lora=dict()),
        learn=dict(learning_rate=5e-4, train_epoch=2),
        eval=dict(evaluator=dict(eval_freq=25)),
    ),
)
