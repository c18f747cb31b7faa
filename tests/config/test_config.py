import copy
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from easydict import EasyDict

from ding_lite.config import ConfigError, compile_config
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.config.schema import Schema, validate
from ding_lite.utils import ENV_REGISTRY
from tests.policy.algorithms import ALL
from tests.toy_envs import Counter

SMALLEST = dict(env=dict(env_id="CartPole-v1"), policy=dict(type="dqn"))
FULLER = merged(SMALLEST, dict(exp_name="café", policy=dict(learn=dict(learning_rate=0.001))))
TEXTS = {
    "py": "main_config = " + repr(FULLER) + "\nif __name__ == '__main__':\n    raise SystemExit\n",
    "yaml": "exp_name: café\nenv:\n  env_id: CartPole-v1\npolicy:\n  type: dqn\n  learn: {learning_rate: 1e-3}\n",
    "toml": 'exp_name = "café"\nenv.env_id = "CartPole-v1"\n[policy]\ntype = "dqn"\nlearn.learning_rate = 1e-3\n',
    "json": json.dumps(FULLER, ensure_ascii=False, indent=1),
}


@pytest.mark.parametrize(
    ("suffix", "encoding"), [*product(TEXTS, ["utf-8", "utf-8-sig"]), ("yaml", "utf-16"), ("json", "utf-16")]
)
def test_each_format_reads_alike_however_it_was_saved(suffix, encoding):
    Path(f"c.{suffix}").write_text(TEXTS[suffix], encoding, newline="\r\n")
    assert load_config(f"c.{suffix}") == FULLER


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("c.py", "x = 1", "must define a dict named main_config"),
        ("c.py", "\nmain_config = dict(a=oops)", r"c\.py, line 2: NameError"),
        ("c.py", "main_config = {", "SyntaxError.*line 1"),
        ("c.yaml", "env: [", "cannot be read.*line 1"),
        ("c.yaml", "env: {}\nenv: {}", "'env' is given twice"),
        ("c.yaml", "", "must hold a mapping"),
        ("c.json", '{"a": 1, "a": 2}', "'a' is given twice"),
        ("c.toml", "a = ", "cannot be read"),
        ("c.txt", "", r"must end in \.py"),
    ],
)
def test_a_broken_file_is_explained(name, text, words):
    Path(name).write_text(text)
    with pytest.raises(ConfigError, match=words):
        load_config(name)


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        (
            "policy.learn.lerning_rate=1",
            "policy.learn.lerning_rate is not an option of dqn. Did you mean policy.learn.learning_rate?",
        ),
        ("policy.learn.discount_factor=1", "Did you mean policy.discount_factor?"),
        ("policy.gamma=1", "Did you mean policy.discount_factor?"),
        ("policy.learn.batch_size=0", "policy.learn.batch_size is 0, but it must be greater than or equal to 1."),
        ("policy.learn.batch_size=true", "policy.learn.batch_size is True, but it is not a switch"),
        ("policy.learn.batch_size=big", "policy.learn.batch_size is 'big', but it must be a valid integer"),
        ("policy.learn=5", "policy.learn is 5, but it must be a dict of options."),
        ("policy.model.obs_shape=[4,'a']", "policy.model.obs_shape"),
        ("policy.priority_IS_weight=true", "priority_IS_weight=True needs priority=True"),
        ("policy.type=pppo", "Did you mean ppo?"),
        ("env.env_id=Cartpole-v1", "Did you mean CartPole-v1?"),
        ("env.type=CartPole-v1", "Give it as env.env_id"),
        ("env.stop_vaule=1", "Did you mean env.stop_value?"),
        ("env.step_timeout=1", "Did you mean env.manager.step_timeout?"),
        ("env.manager.type=subproces", "env.manager.type is 'subproces', but it must be 'auto', 'base'"),
        ("env.import_names=['absent_module']", "'absent_module', which cannot be imported"),
        ("max_env_steps=5", "Did you mean max_env_step?"),
        ("policy.type.x=1", "policy.type is 'dqn', not a section"),
        ("nonsense", "must have the form key=value"),
    ],
)
def test_a_wrong_option_is_named_with_what_was_meant(assignment, words):
    with pytest.raises(ConfigError) as caught:
        compile_config(with_assignment(SMALLEST, assignment))
    assert words in str(caught.value)


def test_set_reads_literals_and_leaves_the_rest_as_text():
    values = ["1e-3", "[64, 64]", "false", "None", "data/a=b 2024.csv", "2024-01-05", "'7'"]
    assert [with_assignment({}, f"a.b={text}")["a"]["b"] for text in values] == [
        *(0.001, [64, 64], False, None, "data/a=b 2024.csv", "2024-01-05", "7")
    ]


def test_numpy_numbers_whole_floats_and_modules_are_accepted():
    own = dict(max_env_step=1e5, policy=dict(nstep=np.int64(2), model=dict(activation=torch.nn.Tanh())))
    cfg = compile_config(merged(SMALLEST, own))
    assert (cfg.max_env_step, cfg.policy.nstep, cfg.policy.model.activation) == (100_000, 2, "tanh")


@pytest.mark.parametrize(
    "policy",
    [dict(type=name) for name in [*ALL, "qmix"]]
    + [dict(type="rainbow", priority=False)]
    + [dict(type=name, collect=dict(data_path="data.npz")) for name in ("cql", "td3_bc")],
)
def test_a_compiled_config_compiles_to_itself(policy):
    ours, theirs = (compile_config(SMALLEST | dict(policy=policy, defaults=own)) for own in ("ding_lite", "di-engine"))
    assert compile_config(ours) == ours and compile_config(theirs) == theirs
    assert ours.policy.learn != theirs.policy.learn


@pytest.mark.parametrize(("name", "key"), [("iql", "collect.data_path"), ("grpo", "model.name")])
def test_a_missing_key_is_named_in_full_even_if_its_section_is_missing(name, key):
    with pytest.raises(ConfigError, match=f"policy.{key} is required by {name}"):
        compile_config(SMALLEST | dict(policy=dict(type=name)))


def test_a_create_config_brings_di_engines_defaults_and_neither_dict_is_changed():
    main = EasyDict(env=dict(env_id="CartPole-v1"), policy=dict(learn=dict(batch_size=32)))
    pair = main, EasyDict(env_manager=dict(type="base"), policy=dict(type="dqn"))
    before = copy.deepcopy(pair)
    cfg = compile_config(pair)
    assert (cfg.env.manager.type, cfg.policy.discount_factor, cfg.policy.learn.batch_size) == ("base", 0.97, 32)
    assert compile_config(SMALLEST).policy.discount_factor == 0.99
    assert pair == before


def test_a_base_env_keeps_its_own_keys_but_a_near_miss_is_pointed_out():
    with pytest.warns(
        UserWarning, match=r"env\.collector_env_nums goes to Counter.*env\.collector_env_num\?"
    ) as caught:
        cfg = compile_config(dict(env=dict(type=Counter, length=3, collector_env_nums=2), policy=dict(type="dqn")))
    assert (cfg.env.length, len(caught)) == (3, 1)


def test_a_registered_name_is_taken_only_by_its_own_class():
    for _ in range(2):
        ENV_REGISTRY.register("counter")(Counter)
    assert compile_config(dict(env=dict(type="counter"), policy=dict(type="dqn"))).env.type == "counter"
    with pytest.raises(ConfigError, match="already belongs to"):
        ENV_REGISTRY.register("counter", dict)


def test_a_key_in_a_section_without_options_is_told_to_leave_it_out():
    class Idle(Schema):
        collect: Schema = Schema()

    with pytest.raises(ConfigError, match=r"n_sample is not an option of idle\. Leave policy\.collect out\.$"):
        validate(Idle, dict(collect=dict(n_sample=1)), "policy", "idle")
