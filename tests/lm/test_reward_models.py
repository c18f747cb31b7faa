"""A reward model's scores are right, or it is refused."""

import shutil
import warnings
from pathlib import Path

import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.lm.scorer import RewardModelScore
from ding_lite.utils.seeding import Stream, derive_seed
from tests.lm.tiny import config, encoder, prompts, tiny

pytestmark = pytest.mark.slow
PLAIN, CHAT = "x say", [dict(role="user", content="x say")]


def pairs(chats=False):
    return [dict(prompt=[dict(role="user", content=x)] if chats else x, chosen=" a", rejected=" b") for x in "xyzc"]


def train(env=None, **model):
    model = dict(name=tiny("gpt2"), lora={}) | model
    policy = dict(type="reward_model", model=model, learn=dict(batch_size=2, learning_rate=0.01))
    return serial_pipeline(dict(exp_name="judge", env=env or dict(data=pairs()), policy=policy, log_level="warning"))


def score_of(path, prompt=PLAIN, completion=" a"):
    return RewardModelScore()([prompt], [completion], path)[0]


def transformers_score(folder, text, limit):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, truncation_side="left")
    tokens = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt")["input_ids"]
    return transformers.AutoModelForSequenceClassification.from_pretrained(folder)(tokens).logits.item()


@pytest.mark.parametrize(("kind", "tokenizer_limit"), [("bert", None), ("roberta", None), ("roberta", 9)])
def test_a_long_text_keeps_its_end_and_its_special_tokens(kind, tokenizer_limit):
    folder, start, end = encoder(kind, 1, tokenizer_limit), "z z " + "x y " * 20, "a b c a c b"
    wanted = transformers_score(folder, start + end, tokenizer_limit or 12)
    assert score_of(folder, start, end) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("kind", "labels", "dtype"),
    [("bert", None, "float32"), ("deberta-v2", None, "float32"), ("bert", None, "bfloat16"), ("roberta", 3, "float32")],
)
def test_new_layers_are_trained_under_lora_so_that_each_copy_of_an_encoder_scores_alike(kind, labels, dtype):
    rows = [row | dict(prompt=f"{row['prompt']} " * 20) for row in pairs()]
    trained = train(dict(data=rows), name=encoder(kind, labels), dtype=dtype)
    assert load_policy("judge").predict("x say a") == trained.predict("x say a")
    saved = transformers_score("judge/model", "x say a", 12)
    assert saved == pytest.approx(load_policy("judge").predict("x say a"), abs=1e-4 if dtype == "float32" else 0.1)


def test_a_format_2_checkpoint_that_lacks_its_new_pooler_scores_as_it_did_in_training():
    trained = train(name=encoder("deberta-v2", None), frozen_pooler_seed=derive_seed(0, Stream.GLOBAL))
    content = torch.load(trained.checkpoint, weights_only=True)
    del content["config"]["policy"]["model"]["frozen_pooler_seed"]
    torch.save(content | {"format_version": 2}, "old.pth.tar")
    torch.manual_seed(5)
    assert load_policy("old.pth.tar").predict("x say a") == trained.predict("x say a")


def test_a_classifier_of_several_labels_and_a_model_that_lacks_a_layer_are_refused():
    with pytest.raises(ConfigError, match="no trained head that gives one number"):
        score_of(encoder("bert", 2))
    shutil.copytree(encoder("bert", 1), "deeper")
    file = Path("deeper/config.json")
    file.write_text(file.read_text().replace('"num_hidden_layers": 1', '"num_hidden_layers": 2'))
    with pytest.raises(ConfigError, match=r"not a whole model: it has no bert.encoder.layer.1"):
        train(name="deeper")


def test_a_model_that_reads_the_padding_is_refused():
    import transformers

    shutil.copytree(encoder("bert", 1), "xlnet")
    sizes = dict(vocab_size=11, d_model=16, n_layer=1, n_head=2, d_inner=16, initializer_range=0.3)
    torch.manual_seed(0)
    model = transformers.XLNetForSequenceClassification(transformers.XLNetConfig(num_labels=1, **sizes))
    model.save_pretrained("xlnet")  # its head reads the last position
    with pytest.raises(ConfigError, match="padding changes its score"):
        score_of("xlnet")


@pytest.mark.parametrize(("chats", "words"), [(False, "plain text, so .* chats"), (True, "chats, so .* plain text")])
def test_the_form_of_text_that_it_was_not_trained_on_is_refused_by_every_copy(chats, words):
    own, other = (CHAT, PLAIN) if chats else (PLAIN, CHAT)
    train(dict(data=pairs(chats)))
    loaded = load_policy("judge")
    loaded.export("exported")
    with pytest.raises(ConfigError, match=words):
        loaded.predict(other)
    for path in "judge", "exported":
        with warnings.catch_warnings(action="error"):
            score_of(path, own)
        with pytest.raises(ConfigError, match=words):
            score_of(path, other)


def test_one_row_of_the_other_form_is_refused_before_anything_is_written():
    with pytest.raises(ConfigError, match="Write the held-out pairs in the form"):
        train(dict(data=pairs(), eval_data=pairs(chats=True)))
    assert not Path("judge").exists()
    train()
    reward = dict(function="reward_model", arguments=dict(path="judge"))
    with pytest.raises(ConfigError, match="trained on plain text"):
        serial_pipeline(config(env=dict(data=[*prompts(), dict(prompt=CHAT)], rewards=[reward])))
    assert not Path("run").exists()


def test_plain_text_for_a_model_from_elsewhere_that_has_a_chat_template_is_mentioned():
    train()
    file = Path("judge/model/config.json")
    file.write_text(file.read_text().replace("ding_lite_trained_on", "unknown"))
    with pytest.warns(UserWarning, match="has a chat template, but is given plain text"):
        score_of("judge")


def test_a_newer_run_of_the_same_name_is_named_wherever_the_older_ones_model_is_used():
    train()
    newer = train().run_dir.name
    for use in lambda: score_of("judge"), lambda: score_of("judge/model"):
        with pytest.warns(UserWarning, match=f"A newer run .*{newer}"):
            use()


def test_a_run_that_was_resumed_and_has_not_finished_does_not_lend_its_earlier_model():
    train()
    Path("judge/result.json").unlink()
    with pytest.raises(ConfigError, match="has not finished"):
        score_of("judge")
