import shutil
import warnings
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.lm.decoder import Decoder
from ding_lite.lm.generative import Sampled
from ding_lite.policy.building import policy_config
from ding_lite.rl_utils.schedules import Clock
from ding_lite.worker.interrupts import Interrupts
from ding_lite.worker.learner import Learner
from tests.lm.tiny import config, prompts, says_it_first, tiny
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import LANGUAGE
from tests.policy.test_options import flipped, options_of
from tests.running import checkpoint, metrics, opened_task, result, same

pytestmark = pytest.mark.slow


def parts(cfg, clock=None):
    task, policy = opened_task(cfg, clock=clock)
    return policy, task.collector(policy), Learner(policy, task.batch_source(policy), Interrupts())


@pytest.mark.parametrize(
    ("name", "kind", "lora"),
    [("grpo", "llama", {}), ("dapo", "gpt2", None), ("rloo", "gpt2", {}), ("lm_ppo", "llama", None)],
)
def test_its_reward_rises_and_the_result_resumes_reloads_and_opens_in_transformers(name, kind, lora, with_reports):
    import transformers

    cfg = config(name, kind, 150, lora, eval=dict(evaluator=dict(eval_freq=50)))
    serial_pipeline(cfg, max_train_iter=4)
    before = checkpoint()["policy"]
    serial_pipeline(cfg, max_train_iter=4, resume=True)
    assert same(before, checkpoint()["policy"]) and all("lora_" in key for key in before if "/" in key) == (lora == {})
    trained = serial_pipeline(cfg, resume=True)
    sampled = [line["rewards/says_it_first"] for line in metrics()[1:]]
    assert np.mean(sampled[-10:]) > np.mean(sampled[:4]) + 0.3  # six standard errors
    assert metrics()[0]["eval/return_mean"] < eval(cfg, load_path="run") == result()["policy"]["score"]
    assert "held-out prompts" in Path("run/report.html").read_text()
    model = transformers.AutoModelForCausalLM.from_pretrained("run/model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("run/model")
    tokens = model.generate(**tokenizer("x say b", return_tensors="pt", return_token_type_ids=False), max_new_tokens=5)
    theirs = tokenizer.decode([token for token in tokens[0, 3:] if token > 1])
    assert theirs == load_policy("run").predict(["a", "x say b"])[1] and tokenizer.chat_template
    assert trained.predict("x say b") == theirs


@pytest.mark.parametrize("lora", [None, {}])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_before_the_first_update_the_ratio_is_one_and_each_row_is_as_if_alone(kind, lora):
    rows = [dict(prompt=text, answer="a") for text in ("a", "x <eos> y say a", "say b", "c c c")]
    rows.append(dict(messages=[dict(role="user", content="say c")], answer="c"))
    env = dict(
        data=rows, eval_data=[dict(prompt="z")], rewards=[lambda completion_ids: [row[0] for row in completion_ids]]
    )
    keys = dict(
        collect=dict(n_sample=40, temperature=0.7, stop_tokens=["z"]), learn=dict(kl_weight=0.1, micro_batch_size=12)
    )
    policy, sampler, learner = parts(config("grpo", kind, lora=lora, env=env, **keys))
    rollout = sampler.collect(40)
    obs, action = rollout.obs, rollout.action
    for prompt, size, tokens, length, log_prob in zip(
        *obs.values(), action["tokens"], action["length"], action["log_prob"]
    ):
        logits = policy.pretrained.model(input_ids=torch.tensor([[*prompt[:size], *tokens[:length]]])).logits[
            0, size - 1 : -1
        ]
        alone = (logits.detach() / 0.7).log_softmax(1)[range(length), tokens[:length]]
        assert np.allclose(alone, log_prob[:length], atol=1e-5) and not {0, 1, 10} & set(tokens[: length - 1])
    last = action["tokens"][range(40), action["length"] - 1]
    assert set(last[rollout.terminated]) == {0, 1, 10} and (action["length"][~rollout.terminated] == 5).all()
    learner.store(rollout)
    (first,) = learner.updates()
    assert first["ratio_error"] < 1e-4 and first["kl"] < 1e-8
    learner.store(sampler.collect(40))
    assert next(learner.updates())["kl"] > 1e-5  # the reference stayed behind


@pytest.mark.parametrize("name", LANGUAGE)
def test_the_gradient_is_the_plain_one_whatever_the_micro_batch(name):
    def gradient(size):
        learn = dict(micro_batch_size=size, grad_clip_value=None, epoch_per_collect=1)
        policy, sampler, _ = parts(config(name, learn=learn))
        batch = next(policy.minibatches(sampler.collect(32)))
        losses, model = [], policy.pretrained.model
        for prompt, tokens, advantage in zip(
            batch.prompts, batch.completions, np.split(batch.columns["advantage"], batch.lengths.cumsum())
        ):
            log_probs = model(input_ids=torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(1)
            losses.append(-log_probs[range(len(tokens)), tokens] * torch.tensor(advantage))
        total = sum(own.mean() if name == "grpo" else own.sum() for own in losses) / (
            32 if name in ("grpo", "rloo") else batch.lengths.sum()
        )
        plain = torch.cat([part.ravel() for part in torch.autograd.grad(total, list(policy.weights.values()))])
        policy.update(batch)
        return plain, 10 * policy.optimiser.get_extra_state()["mean"][
            : len(plain)
        ]  # Adam's first mean is a tenth of it

    for size in (5, 32):
        plain, ours = gradient(size)
        assert plain.abs().max() > 1e-3 and torch.allclose(plain, ours, atol=1e-5)


def test_ppos_advantages_are_gae_over_the_kl_charge_and_the_final_score():
    policy, _, _ = parts(config("lm_ppo", learn=dict(kl_reward_weight=0.5, gae_lambda=0.5)))
    torch.nn.init.ones_(policy.value_head.bias)
    sampled = Sampled(
        [[4], [4]], [[5, 6], [7]], dict(log_prob=np.array([-1.0, -1, -1]), reference=np.array([-3.0, -1, -1]))
    )
    assert policy.advantages(np.array([5.0, 0.0]), sampled).tolist() == [-1 + 0.5 * 4, 4, -1]
    assert sampled.columns["value_target"].tolist() == [2, 5, 0]


FLIPS = {
    **dict(loss_aggregation="seq-mean-token-sum-norm", clip_ratio=0.001, clip_ratio_high=0.001, dual_clip=1.001),
    **dict(kl_weight=1.0, reward_clip=0.3, advantage_clip=0.01, value_clip=0.001, max_refills=2, overlong_len=3),
    **dict(stop_tokens=["x"], n_sample=48, group_size=2, batch_size=8, learning_rate=0.001, dtype="bfloat16"),
    **dict(target_modules=["q_proj"], grad_clip_value=1e-4),
}


@pytest.mark.parametrize("name", LANGUAGE)
def test_every_option_changes_what_is_learnt(name):
    def sparse(completion_ids):
        return [(row[0] == 5) * len(row) for row in completion_ids]

    def weights(keys):
        policy, sampler, learner = parts(
            config(env=dict(rewards=sparse)) | dict(policy=keys), Clock(50, collects=1, max_env_step=200)
        )
        for _ in range(2):
            learner.store(sampler.collect(policy.cfg.collect.n_sample))
            list(learner.updates())
        return policy.optimiser.flat

    own = dict(
        learn=dict(epoch_per_collect=2, lr_scheduler={}, learning_rate=0.01), collect=dict(overlong_len=2, group_size=4)
    )
    keys = config(name, lora={}, **own)["policy"]
    usual, idle = weights(keys), []
    assert torch.equal(usual, weights(keys))
    fixed = {
        "obs_norm",
        "reward_norm",
        "learn.ignore_done",
        "model.name",
        "model.chat_template_kwargs",
        "learn.micro_batch_size",
        "collect.max_prompt_len",
    }
    paths = set(options_of(name)) - fixed
    if name == "dapo":  # it is GRPO with other defaults
        grpo = policy_config(keys | dict(type="grpo"))
        paths = {path for path in paths if attrgetter(path)(policy_config(keys)) != attrgetter(path)(grpo)}
        assert paths
    for path in sorted(paths):
        key = path.rpartition(".")[2]
        value = 0 if (name, key) == ("dapo", "max_refills") else FLIPS.get(key) or flipped(policy_config(keys), path)
        if torch.equal(usual, weights(with_assignment(keys, f"{path}={value!r}"))):
            idle.append(path)
    assert idle == []


def test_dynamic_sampling_refills_within_its_bound_and_the_length_penalty_reaches_the_score(recwarn):
    def first_only(completion_ids, answer):
        calls.append(len(answer))
        return [row[0] * (word == "a") for row, word in zip(completion_ids, answer)]

    calls = []
    _, sampler, _ = parts(config("dapo", env=dict(rewards=first_only), collect=dict(max_refills=30, overlong_len=2)))
    rollout = sampler.collect(32)
    assert (
        len(calls) > 2
        and len(rollout) == 32
        and (np.ptp(rollout.action["tokens"][:, 0].reshape(4, 8), axis=1) > 0).all()
    )
    assert np.array_equal(rollout.reward, rollout.action["tokens"][:, 0] - (rollout.action["length"] - 3).clip(0) / 2)
    _, sampler, _ = parts(config("dapo", env=dict(rewards=lambda answer: [1] * len(answer))))
    assert [len(sampler.collect(32)) for _ in range(6)] == [32] * 6 and sampler.episodes == 6 * 4 * 32
    assert sum("same reward" in str(warning.message) for warning in recwarn) == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_reward_model_learns_from_pairs_and_then_teaches_a_policy(dtype):
    rows = [dict(prompt=row["prompt"], chosen=" a", rejected=f" {word}") for row in prompts() for word in "bcxy"]
    learn = dict(learning_rate=2e-3, train_epoch=4)
    policy = dict(type="reward_model", model=dict(name=tiny("gpt2"), lora={}, dtype=dtype), learn=learn)
    judge = serial_pipeline(dict(exp_name="judge", env=dict(data=rows), policy=policy, log_level="warning"))
    assert result("judge")["eval_value"] == 1 and judge.predict("say b a") > judge.predict(["say b b", "x"])[0]
    reward = dict(function="reward_model", arguments=dict(path="judge"))
    assert serial_pipeline(config(steps=25, env=dict(rewards=reward))).predict("say c").endswith("a")
    with pytest.raises(ConfigError, match="is no reward model"):
        serial_pipeline(config(env=dict(rewards=reward | dict(arguments=dict(path=tiny("gpt2"))))))


@pytest.mark.parametrize(("name", "lora"), [("grpo", {}), ("lm_ppo", None)])
def test_a_model_whose_cache_changes_in_place_is_scored_without_it_and_learns(name, lora):
    trained = serial_pipeline(config(name, "qwen3.5", 60, lora))
    sampled = [line["rewards/says_it_first"] for line in metrics()[1:]]
    assert not trained._policy.pretrained._scores_from_cache
    assert np.mean(sampled[-10:]) > np.mean(sampled[:4]) + 0.15
    assert name != "grpo" or max(line.get("train/ratio_error", 0) for line in metrics()) < 1e-4


def test_a_cache_is_used_for_scoring_only_if_it_carries_the_prompts_gradient(monkeypatch):
    assert serial_pipeline(config(lora={}))._policy.pretrained._scores_from_cache
    monkeypatch.setattr(Decoder, "_read", torch.no_grad()(Decoder._read))
    assert not serial_pipeline(config(lora={}) | dict(exp_name="cut"))._policy.pretrained._scores_from_cache


def test_a_reference_without_log_probabilities_and_a_long_prompt_are_refused_at_the_start(monkeypatch):
    with pytest.raises(ConfigError, match=r"env.data, row \d+: the prompt has \d tokens, and .* is 3"):
        serial_pipeline(config(collect=dict(max_prompt_len=3)))
    score = Decoder.score
    monkeypatch.setattr(Decoder, "score", lambda self, *given: None if given[3] else score(self, *given))
    with pytest.raises(ConfigError, match=r"The reference copy of .* gives no log-probabilities"):
        serial_pipeline(config("rloo"))
    assert not Path("run").exists()


def test_a_checkpoint_refuses_another_base_model_and_a_run_says_little(capsys):
    def chatty(**keywords):
        warnings.warn("this reward is deprecated", stacklevel=1)
        return says_it_first(**keywords)

    shutil.copytree(tiny("llama"), "base")
    capsys.readouterr()
    serial_pipeline(config(steps=10, lora={}, env=dict(rewards=chatty), model=dict(name="base")))
    assert len(capsys.readouterr().err.splitlines()) == 2
    load_policy("run/ckpt/ckpt_last.pth.tar").export("tuned")
    shutil.copytree("tuned", "base", dirs_exist_ok=True)
    with pytest.raises(ConfigError, match="was trained from a pretrained model of checksum"):
        load_policy("run/ckpt/ckpt_last.pth.tar")


def test_sampling_and_scoring_run_as_collectors_beside_two_learners(monkeypatch):
    fork_roles(monkeypatch)

    class Ratios(Callback):
        def after_update(self, run, metrics):
            errors.append(metrics.get("train/ratio_error", 0))

    errors, cfg = [], config(steps=600, lora={}, env=dict(stop_value=1), eval=dict(evaluator=dict(eval_freq=10)))
    parallel_pipeline(merged(cfg, dict(parallel=dict(collectors=2, learners=2))), callbacks=[Ratios()])
    assert result()["stop"] and "rewards/says_it_first" in metrics()[-2]
    # The samples lag, but the clip is centred on the learner's weights.
    assert max(line.get("parallel/policy_lag", 0) for line in metrics()) > 0 and max(errors) < 1e-4


def test_a_chat_goes_through_the_template_with_its_options():
    policy, _, _ = parts(config(model=dict(chat_template_kwargs=dict(cue="x"))))
    assert policy.tokens_of([dict(role="user", content="say a")], "") == [2, 4, 5, 3, 8]
