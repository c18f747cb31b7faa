"""A config or a file of prompts that cannot be used is refused at once, with the cause."""

import json
from pathlib import Path

import pytest

from ding_lite.config import ConfigError, read_config
from ding_lite.config.assignments import with_assignment
from ding_lite.config.reading import load_config
from ding_lite.lm.rows import read_rows


def load(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(name)


def laughs(first, form, levels=7):
    lines = [f"a{n}: &a{n} " + form % ",".join([f"*a{n - 1}"] * 9) for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines])


@pytest.mark.parametrize(
    "text",
    [laughs("[lol]", "[%s]"), laughs("{k: 1}", "{<<: [%s]}"), laughs("x" * 20_000, "[%s]", levels=3)],
    ids=["lists", "merge keys", "a long text"],
)
def test_aliases_that_multiply_are_refused_by_a_stated_limit(text):
    with pytest.raises(ConfigError, match=r"c\.yaml.* in line \d.*more than 1,000,000 characters"):
        load("c.yaml", text)


@pytest.mark.parametrize("text", ["a: &x [*x]", "a: &x {b: {c: *x}}", "a: &x {<<: *x}"])
def test_an_alias_inside_its_own_anchor_is_refused(text):
    with pytest.raises(ConfigError, match=r"\*x in line 1 stands for a section that contains it"):
        load("c.yaml", text)


def test_ordinary_anchors_and_merge_keys_work_at_any_level():
    text = "a: &a {x: 1, y: &y [2]}\nb: {inner: &b {<<: *a, x: 3}}\nc: {<<: *b, z: *y}"
    assert load("c.yaml", text) == dict(a=dict(x=1, y=[2]), b=dict(inner=dict(x=3, y=[2])), c=dict(x=3, y=[2], z=[2]))


NESTED = {
    "c.json": lambda n: '{"a":' * n + "1" + "}" * n,
    "c.yaml": lambda n: "{a: " * n + "1" + "}" * n,
    "aliases.yaml": lambda n: "\n".join(
        ["a1: &a1 1", *(f"a{k + 1}: &a{k + 1} [*a{k}]" for k in range(1, min(n, 300)))]
    ),
    "c.toml": lambda n: "a = " + "[" * (n - 1) + "]" * (n - 1),
    "dotted.toml": lambda n: ".".join("a" * n) + " = 1",
    "c.py": lambda n: f"main_config = 1\nfor _ in range({n}): main_config = dict(a=main_config)",
}


@pytest.mark.parametrize("name", NESTED)
def test_a_file_may_be_100_levels_deep_and_no_more(name):
    assert load(name, NESTED[name](100))
    for depth in (101, 1100):
        Path(name).write_text(NESTED[name](depth))
        for read in (load_config, read_config)[: 1 + (depth == 101)]:
            with pytest.raises(ConfigError, match=f"{name}.*more than 100 levels deep"):
                read(name)


def test_a_dict_that_contains_itself_is_refused_with_the_key():
    cfg = dict(env=dict(parts=[]))
    cfg["env"]["parts"].append(cfg)
    for source in (cfg, (cfg, None), ({}, cfg)):
        with pytest.raises(ConfigError, match=r"env\.parts\.0 is a dict or list that contains itself"):
            load_config(source)
    with pytest.raises(ConfigError, match=r"c\.py: main_config never ends: env is"):
        load("c.py", "main_config = {}\nmain_config['env'] = main_config")


def test_a_list_may_be_used_many_times_but_not_without_end():
    assert load_config(dict(grid=[[0] * 100] * 100))["grid"][99] == [0] * 100
    with pytest.raises(ConfigError, match="repeat more than 10,000,000 values"):
        load_config(dict(grid=[[[0] * 250] * 250] * 250))


@pytest.mark.parametrize(
    "assignment",
    ["a=" + "[" * 150 + "]" * 150, "a=" + "[" * 999 + "]" * 999, "a=" + "-" * 9999 + "1", "a." * 999 + "a=1"],
    ids=["lists", "more than Python parses", "signs", "the key"],
)
def test_set_has_the_same_limit(assignment):
    with pytest.raises(ConfigError, match=r"--set .{,90} is nested more than 100 levels"):
        with_assignment({}, assignment)


def test_set_reads_a_long_list_and_one_of_several_lines():
    assert with_assignment({}, f"a={list(range(10_000))}")["a"] == list(range(10_000))
    assert with_assignment({}, "a=[é, dict(b=[1,\r\n 价格]),\n {c: true}]")["a"] == [
        "é",
        {"b": [1, "价格"]},
        {"c": True},
    ]


@pytest.mark.parametrize("value", ["!!bool maybe", "!!timestamp x", '!!int ""', "2024-13-01"])
def test_a_yaml_value_that_is_not_of_its_type_is_refused_with_its_line(value):
    with pytest.raises(ConfigError, match="line 2 is not a valid"):
        load("c.yaml", f"a: 1\nb: {value}")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("c.json", "{\n// why\n}", "That line is '// why'"),
        ("c.py", "a = 1\r\nb =\xa02", r"That line is 'b =\\xa02'"),
        ("c.toml", "a = 1\r\nb =\xa02", "line 2, column 4"),
        ("c.yaml", "a:\n\tb: 1", r"That line is '\\tb: 1'"),
        ("c.json", "\n", "it is empty"),
    ],
)
def test_a_line_that_cannot_be_parsed_is_shown_with_its_invisible_characters(name, text, words):
    with pytest.raises(ConfigError, match=words):
        load(name, text)


@pytest.mark.parametrize("name", ["~nosuchuser/c.yaml", "x" * 300 + ".yaml", "a\0/c.yaml"], ids=["~", "long", "NUL"])
@pytest.mark.posix
def test_a_name_that_no_file_can_have_is_refused(name):
    for read in (load_config, read_config, lambda path: read_rows(path, "env.data", False)):
        with pytest.raises(ConfigError, match="cannot be used"):
            read(name)


@pytest.mark.parametrize(("word", "encoding"), [("数据", "gbk"), ("café", "cp1252"), ("表", "cp932")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.py", 'x = 1\nmain_config = dict(data="%s")'),
        ("c.py", "x = 1\nmain_config = dict(%s=1)"),
        ("c.yaml", "env:\n  data: [a, %s]"),
        ("c.yaml", "env:\n  %s: 1"),
        ("c.yaml", "a: 1\n# %s"),
        ("c.toml", '[env]\ndata = "%s"\n'),
        ("c.json", '{"env":\n{"data": "%s"}}'),
    ],
)
def test_text_that_is_not_utf_8_is_refused_with_its_line_and_never_guessed(name, text, word, encoding):
    with pytest.raises(ConfigError, match=f"{name}.*line 2 .*not valid UTF-8.*save this file as UTF-8") as caught:
        load(name, (text % word).encode(encoding))
    assert str(caught.value).encode()


@pytest.mark.parametrize(("name", "text"), [("c.py", "main_config = {}"), ("c.toml", "a = 1")])
def test_utf_16_is_refused_with_the_remedy_where_the_format_does_not_allow_it(name, text):
    with pytest.raises(ConfigError, match=f"{name}.*save this file as UTF-8"):
        load(name, text.encode("utf-16"))


def test_a_syntax_error_in_utf_16_is_not_blamed_on_the_encoding():
    with pytest.raises(ConfigError, match=r"That line is '\\tb: 1'\.$"):
        load("c.yaml", "a:\r\n\tb: 1".encode("utf-16"))


def test_a_syntax_error_in_an_imported_file_names_the_import():
    Path("broken_env.py").write_text("def (")
    with pytest.raises(ConfigError, match=r"c\.py, line 2.*SyntaxError.*broken_env\.py, line 1"):
        load("c.py", "\nimport broken_env")


def test_a_python_file_is_read_as_its_coding_line_says():
    assert load("c.py", "# coding: gbk\nmain_config = dict(a='目录', b='数据')".encode("gbk")) == dict(
        a="目录", b="数据"
    )


def test_utf_16_that_is_cut_short_is_refused():
    with pytest.raises(ConfigError, match=r"c\.yaml.*not valid UTF-16.*save this file as UTF-8"):
        load("c.yaml", "a: 1".encode("utf-16")[:-1])


def test_prompts_that_are_not_utf_8_are_refused_with_their_line():
    Path("p.jsonl").write_bytes('{"prompt": "a"}\r\n\r\n{"prompt": "你好"}\r\n'.encode("gbk"))
    with pytest.raises(ConfigError, match=r"p\.jsonl.*line 3 .*save this file as UTF-8"):
        read_rows("p.jsonl", "env.data", False)
    Path("p.jsonl").write_text('{"prompt": "a"}', "utf-16")
    with pytest.raises(ConfigError, match="save this file as UTF-8"):
        read_rows("p.jsonl", "env.data", False)
    Path("p.jsonl").write_bytes(json.dumps(dict(prompt="你\ufffd"), ensure_ascii=False).encode())
    assert read_rows("p.jsonl", "env.data", False)[0].prompt == "你\ufffd"
