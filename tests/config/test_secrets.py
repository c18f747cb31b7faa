import json
import random
import string
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.config.assignments import with_assignment
from ding_lite.config.describing import first_unplain_key, plain, refuse_redacted
from ding_lite.config.reading import load_config
from ding_lite.entry import eval as evaluate
from ding_lite.tuning.best_config import write_best
from ding_lite.utils import CheckpointError
from ding_lite.utils.errors import brief
from ding_lite.utils.printing import shell_command
from ding_lite.utils.redaction import REDACTED, masked, redacted
from ding_lite.utils.secret_signs import looks_random
from tests.running import ROOT, checkpoint, config, result, words_of
from tests.toy_envs import Counter

KEY = "Qx7pLm2Vt9Rb4Zs8Wd1c"


@dataclass
class Login:
    venue: str
    api_key: str


class Broker(Counter):
    """Its venue quotes the key when it refuses it."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.key, self.patience = cfg.api_key, cfg.get("patience", 10**6)

    def step(self, action):
        self.patience -= 1
        if self.patience < 0:
            raise PermissionError(f"{self.key} has expired")
        return super().step(action)


def broker(steps=120, **keys):
    return config(Broker, steps=steps, env_keys=dict(api_key=KEY) | keys)


def files_with(secret):
    return [str(path) for path in Path().rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


SECRET_NAMES = """
api_key apiKey APIKEY x-api-key api_keys api_key_live secret client_secret aws_secret_access_key private_key password
db_password PGPASSWORD password2 passphrase pwd HF_TOKEN accessToken Authorization credentials
env.api_key pass pw dbpass mqtt_pass password_admin bearer jwt auth_header
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_secret_is_known_by_its_name(name):
    assert plain({name: "opensesame"}) == {name: REDACTED}
    assert first_unplain_key({"window": 3, name: "opensesame"}) == name


@pytest.mark.parametrize(
    ("text", "stored"),
    [
        ("postgresql://me:p@ss/w@db:5432/prices", "postgresql://me:#@db:5432/prices"),
        ("redis://:hunter@cache", "redis://:#@cache"),
        (f"https://{KEY}@git.example/desk.git", "https://#@git.example/desk.git"),
        ("https://x.example/q?symbol=IBM&apikey=demo&n=5", "https://x.example/q?symbol=IBM&apikey=#&n=5"),
        ("https://x.example/f.csv?sv=2&sig=abc%2Fdefg", "https://x.example/f.csv?sv=2&sig=#"),
        ("host=db password='two words' port=5", "host=db password='#' port=5"),
        ("Server=db;Uid=me;Pwd=hunter;", "Server=db;Uid=me;Pwd=#;"),
        (f"Bearer {KEY}", "Bearer #"),
        ('{"user": "me", "secret": "hunter"}', '{"user": "me", "secret": "#"}'),
        ("hf_" + "aB" * 17, "#"),
        ("me:hunter@tcp(db:3306)/prices", "me:#@tcp(db:3306)/prices"),
        (f"me:{KEY}@db/prices", "me:#@db/prices"),
        ("Authorization: Token hunter", "Authorization: Token #"),
        (f"Token {KEY}", "Token #"),
        ("Basic dXNlcjpwYXNzMTIz", "Basic #"),
        ("sim --password a,b --fast", "sim --password # --fast"),
        ("sim --api-key 'two words' --token ETH-USDT", "sim --api-key '#' --token ETH-USDT"),
        (f"Feed(headers=[('X-API-Key', '{KEY}')])", "Feed(headers=[('X-API-Key', '#')])"),
        ("sent eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln twice", "sent # twice"),
    ],
)
def test_a_secret_is_known_by_its_form_and_the_rest_of_the_text_stays(text, stored):
    once = plain({"source": text})
    assert once == plain(once) == {"source": stored.replace("#", REDACTED)}


def test_secrets_are_found_in_sections_objects_and_the_options_that_repeat_them():
    given = dict(
        auth=("me", "hunter"),
        credentials=dict(login="me", retries=3),
        password=123456,
        polygon_key=KEY,
        feed=f"wss://x.example/{KEY}/ticks",
        login=Login("a venue with a name so long that it is cut short " * 2, "zebra" * 20),
    )
    stored = plain(given)
    assert stored.pop("login").endswith(f"api_key='{REDACTED}')")
    assert stored == dict(
        auth=[REDACTED] * 2,
        credentials=dict(login=REDACTED, retries=3),
        password=REDACTED,
        polygon_key=REDACTED,
        feed=f"wss://x.example/{REDACTED}/ticks",
    )
    assert "hunter" not in brief(dict(type="db", password="hunter"))


def test_ordinary_options_are_left_alone():
    options = dict(
        max_tokens=64,
        max_new_tokens="auto",
        info_keys=["profit", "position"],
        keys=3,
        key="close",
        obs_key="observation_of_layer2",
        eos_token="endoftext",
        think_token="<|thinking|>",
        tokenizer="openai-community/gpt2",
        token="USDC",
        secret=7,
        secret_word="apple",
        use_auth_token=True,
        password=None,
        api_key="",
        password_file="/run/secrets/db",
        api_key_env="BROKER_KEY",
        author="me",
        source="http://localhost:8080/users/me@desk",
        remote="ssh://git@git.example:22/desk",
        prompt="Wrong password: try again. Basic arithmetic, with key=value pairs.",
        task="Basic Python3.11 questions. Guess the secret: strawberry-jam. Next token: probabilities",
        n_passwords=5000,
        max_password_attempts=3,
        password_policy="strong",
        use_password="no",
        passes="several",
        first_pass=True,
        render_pass="shadow",
        n_pass=3,
        bypass="cache",
        actions={"pass": 2},
        cookies=["oat"],
        columns=["secret", "guess_count"],
        args=["--password", "--token", "ETH-USDT"],
        pwd="/home/me/desk",
        data="/home/me/desk/prices.csv",
        auth="none",
    )
    assert plain(options) == options and first_unplain_key(options) is None
    assert plain(dict(type="trading", password="trading"))["type"] == "trading"


READABLE = """
ETH-USDT ethereum positive Answer: cash cameraFrontLeft01 cartpole20240101v1 robot0_eef_pos 1000000MOGUSDTPERP
BTC-27DEC24-100000-C AAPL240621C00190000 0x7f3a9c1e5b2d8f4a6c0e9b7d5f3a1c8e2b4d6f0a
"""


@pytest.mark.parametrize("name", ["token", "reward_token", "SLACKTOKEN", "obs_key", "account_key", "cookies"])
def test_under_a_name_in_doubt_only_a_random_value_is_secret(name):
    for value in READABLE.split():
        assert plain({name: value}) == {name: value}
    for value in KEY, "R7KQWAZ2OPELMUXA", "3f2b8c1e-9a4d-4e7f-b6c5-0d1e2f3a4b5c", "0x" + "9c1e5b2d" * 8:
        assert plain({name: value}) == {name: REDACTED}


@pytest.mark.parametrize(
    "alphabet", ["0123456789abcdef", string.ascii_uppercase + string.digits, string.ascii_letters + string.digits]
)
def test_nearly_every_generated_key_looks_random(alphabet):
    keys = ["".join(random.choices(alphabet, k=32)) for _ in range(1000)]
    assert sum(map(looks_random, keys)) >= 990


def test_an_item_of_a_list_is_named_by_the_flag_or_header_before_it():
    given = dict(headers=[("X-API-Key", KEY), ("Accept", "text/csv")], args=["--password", "hunter", "--depth", "5"])
    headers, args = [["X-API-Key", REDACTED], ["Accept", "text/csv"]], ["--password", REDACTED, "--depth", "5"]
    assert plain(given) == plain(plain(given)) == dict(headers=headers, args=args)
    assert words_of(shell_command(["sim", *given["args"]])) == ["sim", *args]


def test_what_stands_beside_a_secret_does_not_garble_other_options():
    given = dict(auth=dict(host="prices.example", user="night-desk", pin=KEY), data="https://prices.example/night-desk")
    assert plain(given) == given | dict(auth=dict(host="prices.example", user=REDACTED, pin=REDACTED))
    assert redacted(f"night-desk sent {KEY}") == f"night-desk sent {REDACTED}"


@pytest.mark.parametrize("name", ["runs/blue-moon-7", "runs/secret=apple"])
def test_the_run_folder_is_stored_and_printed_whole(name):
    assert plain(dict(exp_name=name, password="blue-moon-7")) == dict(exp_name=name, password=REDACTED)
    assert redacted(f"/home/{name}/ckpt refused blue-moon-7") == f"/home/{name}/ckpt refused {REDACTED}"


def test_a_run_does_not_resume_on_another_coin():
    serial_pipeline(broker(token="ETH-USDT"))
    with pytest.raises(CheckpointError, match=r"env\.token: 'ETH-USDT' in the checkpoint, 'BTC-USDT' now"):
        serial_pipeline(broker(160, token="BTC-USDT"), resume=True)


def test_no_shipped_config_has_anything_redacted():
    for path in ROOT.glob("configs/*.py"):
        assert REDACTED not in json.dumps(plain(load_config(path))), path


@pytest.mark.parametrize(
    "piece", ["a", "://a:", "key=", "password='", "sk-", "Bearer ", "a.", "eyJ", ":a", "--pw ", "-", "'key',"]
)
def test_a_long_text_cannot_stall_the_search(piece):
    started = time.process_time()
    masked(piece * 30_000)
    assert time.process_time() - started < 10  # a quadratic search would take minutes


def test_a_run_that_fails_leaves_its_secrets_nowhere(with_reports, capsys):
    Path("c.py").write_text(f"from {__name__} import broker\nmain_config = broker(1000, api_key=None, patience=60)")
    sets = ["--set", "log_level=debug", "--set", f"env.api_key={KEY}", "--set", "env.database=mysql://me:hunter@db"]
    assert main(["-c", "c.py", *sets]) == 1
    printed = "".join(capsys.readouterr())
    assert f"{REDACTED} has expired" in printed and "--resume" in Path("run/log/run.log").read_text()
    assert Path("run/report.html").exists() and checkpoint()["config"]["env"]["api_key"] == REDACTED
    for secret in KEY, "hunter":
        assert files_with(secret) == [] and secret not in printed


def test_a_printed_command_has_no_secret_and_is_still_one_command():
    load_config(dict(env=dict(password="two words")))
    command = shell_command(["ding-lite", "--set", "env.password=two words", "--resume", "run"])
    assert words_of(command) == ["ding-lite", "--set", f"env.password={REDACTED}", "--resume", "run"]
    with pytest.raises(ConfigError, match=r"removed from env\.password .* with --set\.$"):
        refuse_redacted(with_assignment({}, words_of(command)[2]))


@pytest.mark.parametrize("stored_in_clear", [False, True])
@pytest.mark.parametrize("key", [KEY, "a rotated key"])
def test_a_run_resumes_with_the_same_secret_or_a_new_one(key, stored_in_clear):
    serial_pipeline(broker(feed="amqp://me:old@first"))
    if stored_in_clear:  # as format 2 did
        saved = checkpoint()
        saved["config"]["env"] |= dict(api_key=KEY, feed="amqp://me:old@first")
        torch.save(saved, "run/ckpt/ckpt_last.pth.tar")
    with pytest.raises(CheckpointError, match=r"env\.feed") as refusal:
        serial_pipeline(broker(160, api_key=key, feed="amqp://me:new@second"), resume=True)
    assert ":old@" not in str(refusal.value) and ":new@" not in str(refusal.value)
    serial_pipeline(broker(160, api_key=key, feed="amqp://me:new@first"), resume=True)
    assert result()["env_step"] == 160 and files_with(KEY) == []


def test_a_checkpoint_does_not_build_an_env_without_its_secret():
    cfg = config(steps=120, env_keys=dict(render_mode="https://me:hunter@screen"))
    serial_pipeline(cfg)
    with pytest.raises(ConfigError, match=r"env\.render_mode"):
        evaluate(load_path="run")
    assert evaluate(cfg, load_path="run") > 0


def test_best_yaml_leaves_secrets_to_the_python_file_or_else_asks_for_them(capsys):
    cfg = dict(env=dict(env_id="Desk-v0", api_key=KEY, window=3), policy=dict(type="ppo"))
    Path("c.py").write_text(f"main_config = {cfg}")
    write_best(Path("best.yaml"), cfg, {}, Path("c.py").resolve())
    assert load_config("best.yaml") == cfg and files_with(KEY) == ["c.py"] and not capsys.readouterr().out
    write_best(Path("best.yaml"), cfg, {}, None)
    assert files_with(KEY) == ["c.py"] and "give env.api_key with --set" in capsys.readouterr().out
    assert with_assignment(load_config("best.yaml"), f"env.api_key={KEY}") == cfg
    with pytest.raises(ConfigError, match=r"removed from env\.api_key"):
        serial_pipeline("best.yaml")


def test_all_that_lies_under_credentials_is_hidden_in_messages_but_a_users_name():
    login = dict(user="night_trader_7", phrase="purple-otter-lamp", pin=987654321, timeout=600000, port=8443)
    assert plain(dict(credentials=login)) == dict(credentials=dict.fromkeys(login, REDACTED) | dict(port=8443))
    message = "purple-otter-lamp and 987654321 failed after 600000 steps in /home/night_trader_7"
    assert redacted(message) == f"{REDACTED} and {REDACTED} failed after 600000 steps in /home/night_trader_7"
