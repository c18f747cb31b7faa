"""A trained model can be saved, and opening one runs nothing that its files name."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.entry import eval
from ding_lite.lm.decoder import Decoder
from ding_lite.lm.pretrained import PretrainedConfig
from ding_lite.utils import TrainingError
from tests.lm.tiny import config, prompts, tiny

pytestmark = pytest.mark.slow


def change_base(file, **keys):
    """A copy of a tiny model, in `base`, with these keys laid over one of its JSON files."""
    if not Path("base").exists():
        shutil.copytree(tiny("gpt2"), "base")
    path = Path("base", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def train(**keys):
    return serial_pipeline(config(steps=1, model=dict(name="base"), **keys))


@pytest.mark.parametrize("lora", [None, {}])
def test_any_generation_config_that_loads_is_saved_as_it_is_with_the_runs_stop_tokens(lora):
    import transformers

    settings = dict(temperature=0.6, top_k=3, length_penalty=2.0, pad_token_id=-1)
    change_base("generation_config.json", **settings)
    train(lora=lora, collect=dict(stop_tokens=["x"])).export("exported")
    for folder in "run/model", "exported":
        saved = transformers.AutoModelForCausalLM.from_pretrained(folder).generation_config
        assert {key: getattr(saved, key) for key in settings} == settings
        assert saved.eos_token_id == [0, 1, 8] and not saved.do_sample


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("layer", ["lm_head", "wte"])
def test_an_adapter_on_one_of_two_tied_embeddings_is_saved_in_that_one_alone(layer):
    import transformers

    cfg = PretrainedConfig(name=tiny("gpt2"), lora=dict(target_modules=[layer]))
    decoder, tokens = Decoder(cfg, torch.device("cpu"), [], False), torch.tensor([[4, 5, 8]])
    for weight in decoder.trainable().values():
        torch.nn.init.normal_(weight, std=0.1)
    decoder.save(Path("saved"))
    saved = transformers.AutoModelForCausalLM.from_pretrained("saved")
    torch.testing.assert_close(saved(tokens).logits, decoder.model(input_ids=tokens).logits)


@pytest.mark.posix
def test_a_resumed_run_saves_its_policy_over_the_earlier_model_and_keeps_the_folders_permissions():
    import transformers

    cfg = config(steps=1, env=dict(rewards=[lambda completions: [0.0] * len(completions)]), learn=dict(weight_decay=9))
    earlier = serial_pipeline(cfg)._policy.pretrained.model.lm_head.weight
    Path("run/model").chmod(0o700)
    trained = serial_pipeline(cfg, max_train_iter=3, resume=True)
    saved = transformers.AutoModelForCausalLM.from_pretrained("run/model").lm_head.weight
    assert torch.equal(saved, trained._policy.pretrained.model.lm_head.weight) and trained.train_iter == 3
    assert not torch.equal(saved, earlier)
    assert Path("run/model").stat().st_mode & 0o777 == 0o700


def test_a_model_that_could_not_be_saved_is_refused_at_the_start(monkeypatch):
    import transformers

    def refuse(self, *arguments, **options):
        raise ValueError("this tokenizer has no files")

    monkeypatch.setattr(transformers.PreTrainedTokenizerBase, "save_pretrained", refuse)
    with pytest.raises(ConfigError, match="could be trained, but not saved: ValueError: this tokenizer"):
        serial_pipeline(config())
    assert not Path("run").exists()


def test_a_disk_without_room_for_the_model_is_refused_at_the_start(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=50_000))
    with pytest.raises(ConfigError, match=r"The trained model will need .* but that disk has"):
        serial_pipeline(config(lora={}))
    assert not Path("run").exists()


def test_a_save_that_fails_at_the_end_says_how_to_get_the_model():
    def blocks_the_folder(completions):
        if Path("run").exists():
            Path("run/model").touch()
        return [len(text) for text in completions]

    with pytest.raises(TrainingError, match=r"model could not be written.*-m export --load-path"):
        serial_pipeline(config(steps=1, env=dict(rewards=[blocks_the_folder])))
    assert not list(Path("run").glob("*.partial"))
    load_policy("run").export("exported")
    assert Path("exported/model.safetensors").exists()


def test_a_run_from_an_older_runs_model_names_the_newer_run(capsys):
    serial_pipeline(config(steps=1))
    newer = serial_pipeline(config(steps=1)).run_dir.name
    serial_pipeline(config(steps=1, model=dict(name="run/model")) | dict(exp_name="next"))
    assert newer in capsys.readouterr().err


def test_opening_a_run_imports_none_of_its_rewards(monkeypatch):
    Path("own_reward.py").write_text("def length(completions):\n    return [len(text) for text in completions]\n")
    Path("rows.json").write_text(json.dumps(prompts()))
    monkeypatch.syspath_prepend(Path.cwd())
    serial_pipeline(config(steps=1, env=dict(data="rows.json", rewards=["own_reward:length"])))
    del sys.modules["own_reward"]
    load_policy("run").export("exported")
    with pytest.raises(ConfigError, match="Give the config"):
        eval(load_path="run")
    assert "own_reward" not in sys.modules


def test_classes_and_kernels_that_a_models_folder_names_are_not_loaded():
    change_base("config.json")
    train(lora={})
    classes = dict(AutoConfig="own.Config", AutoModelForCausalLM="own.Model")
    change_base("config.json", auto_map=classes, attn_implementation="./own", experts_implementation="own")
    change_base("tokenizer_config.json", auto_map=dict(AutoTokenizer=["own.Tokenizer", None]))
    Path("base/own.py").write_text("open('was run', 'w').close()")
    assert isinstance(load_policy("run").predict("say a"), str) and not Path("was run").exists()


def test_pickled_weights_that_would_call_a_function_are_refused():
    class Calling:
        def __reduce__(self):
            return os.mkdir, ("was run",)

    change_base("config.json")
    train(lora={})
    Path("base/model.safetensors").unlink()
    torch.save({"transformer.wte.weight": Calling()}, "base/pytorch_model.bin")
    with pytest.raises(ConfigError, match="cannot be loaded"):
        load_policy("run")
    assert not Path("was run").exists()
