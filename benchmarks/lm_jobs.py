"""The language-model jobs on real models: `sentiment` (a reward model, then PPO), `dapo` on sums, and `countdown`.

Each job runs on one thread and counts CPU seconds. The last two stop after 30 CPU minutes.
"""

import argparse
import contextlib
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing
from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.entry.resolve import resolve
from ding_lite.experiment.metrics import read_metrics
from ding_lite.worker import Run

JUDGE = "facebook/bart-large-mnli"  # it labelled no pair, and was not trained for sentiment


def config_of(name: str, **policy: Any) -> dict[str, Any]:
    quiet = dict(log_level="warning", policy=policy | dict(num_threads=1))
    return merged(load_config(ROOT / "configs" / f"{name}.py"), quiet)


def evaluations(run_dir: str | Path) -> list[float]:
    return [round(line["eval/return_mean"], 3) for line in read_metrics(Path(run_dir)) if "eval/return_mean" in line]


@torch.no_grad()
def judged(name: str, reference: str, prompts: Sequence[str], judge: Any) -> Result:
    """Sample two completions of each prompt from the model `name`, with `transformers` alone, and judge them.

    The KL divergence is from the model `reference`, in nats for a whole completion.
    """
    tokenizer = AutoTokenizer.from_pretrained(reference)
    models: Any = [AutoModelForCausalLM.from_pretrained(path) for path in (name, reference)]
    end = tokenizer.eos_token_id
    texts, kl = [], []
    torch.manual_seed(0)
    for prompt in prompts:
        inputs = tokenizer([prompt] * 2, return_tensors="pt")
        tokens = models[0].generate(**inputs, do_sample=True, top_k=0, max_new_tokens=20, pad_token_id=end)
        start = inputs["input_ids"].shape[1]
        tuned, untuned = (model(tokens).logits[:, start - 1 : -1].log_softmax(2) for model in models)
        unended = (tokens[:, start - 1 : -1] == end).cumsum(1) == 0
        kl += ((tuned.exp() * (tuned - untuned)).sum(2) * unended).sum(1).tolist()
        texts += tokenizer.batch_decode(tokens, skip_special_tokens=True)
    verdicts = judge(texts, candidate_labels=["positive", "negative"], hypothesis_template="This text is {}.")
    positive = [verdict["labels"][0] == "positive" for verdict in verdicts]
    pairs = [pair for text in texts for pair in zip(text.split(), text.split()[1:])]
    variety = len(set(pairs)) / len(pairs)
    return dict(positive=np.mean(positive), kl=np.mean(kl), distinct_word_pairs=variety, samples=texts[:40:5])


def sentiment(seed: int, folder: Path) -> Result:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        started = time.process_time()
        for name in ("lm_sentiment_reward_model", "lm_sentiment_ppo"):
            config = config_of(name)
            serial_pipeline(config, seed)
        seconds = round(time.process_time() - started)
        reference = config["policy"]["model"]["name"]
        load_policy(Path(config["exp_name"], "ckpt", "ckpt_last.pth.tar")).export("final")
        prompts = [row.prompt for row in resolve(config).task.rows[1]]  # type: ignore[attr-defined]
        judge = pipeline("zero-shot-classification", JUDGE)
        return dict(
            seconds=seconds,
            pair_accuracy=evaluations("runs/lm_sentiment_reward_model")[-1],
            before=judged(reference, reference, prompts, judge),
            after=judged("final", reference, prompts, judge),
        )


def for_half_an_hour(name: str, algorithm: str, seed: int, folder: Path) -> Result:
    started = time.process_time()

    class Limit(Callback):
        def after_update(self, run: Run, metrics: dict[str, float]) -> None:
            if time.process_time() - started > 1800:
                run.stop()

    shutil.rmtree(folder, ignore_errors=True)
    config = config_of(name, type=algorithm) | dict(exp_name=folder, max_train_iter=1000)  # so that the time ends it
    trained = serial_pipeline(config, seed, callbacks=[Limit()])
    return dict(seconds=round(time.process_time() - started), updates=trained.train_iter, scores=evaluations(folder))


JOBS: dict[str, Callable[[int, Path], Result]] = dict(
    sentiment=sentiment,
    dapo=partial(for_half_an_hour, "lm_arithmetic_grpo", "dapo"),
    countdown=partial(for_half_an_hour, "lm_countdown_grpo", "grpo"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "lm_jobs")
    args = parser.parse_args()
    torch.set_num_threads(1)
    measure_missing(args.folder, {f"{name}_{args.seed}": partial(JOBS[name], args.seed) for name in args.jobs})


if __name__ == "__main__":
    main()
