"""A reward model that prefers positive text, for `lm_sentiment_ppo.py` (extra `lm`).

Its pairs are model-labelled: distilgpt2 continues each prompt four times, and a classifier ranks the texts.
"""

import itertools
import json
from pathlib import Path
from typing import Any

WRITER = "distilbert/distilgpt2"
LABELLER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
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


def positive_score(labels: list[dict[str, Any]]) -> float:
    """The classifier's probability that one text is positive."""
    return next(label["score"] for label in labels if label["label"] == "POSITIVE")


def labelled_pairs(prompts: list[str]) -> list[dict[str, Any]]:
    """Up to two pairs for each prompt: a more positive text against a less positive one, where they clearly differ."""
    import torch
    from transformers import pipeline

    writer = pipeline("text-generation", WRITER)
    labeller = pipeline("text-classification", LABELLER, top_k=None)
    assert writer.tokenizer is not None
    writer.tokenizer.padding_side = "left"
    writer.tokenizer.pad_token = writer.tokenizer.eos_token
    sampling = dict(do_sample=True, temperature=1.0, top_k=0, max_new_tokens=20, num_return_sequences=4)
    rows = []
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        written = writer(prompts, batch_size=16, return_full_text=False, **sampling)
    for prompt, group in zip(prompts, written):
        texts = [sample["generated_text"] for sample in group]
        labels: Any = labeller([prompt + text for text in texts], batch_size=4)
        positive = [positive_score(text_labels) for text_labels in labels]
        ranked = sorted((score, text) for score, text in zip(positive, texts) if text.strip())
        for (low, rejected), (high, chosen) in zip(ranked[:2], reversed(ranked)):
            if high - low > 0.2:
                rows.append(dict(prompt=prompt, chosen=chosen, rejected=rejected))
    return rows


def pairs() -> list[dict[str, Any]]:
    """The labelled pairs. The first call makes them and saves them in `PAIRS`; later calls read that file."""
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
