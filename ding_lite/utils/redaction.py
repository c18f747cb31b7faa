"""What counts as a secret, and how keys, tokens and passwords are kept out of configs and messages.

`without_secrets` and `masked` depend on their argument alone, so that stored configs can be compared in any process.
`redacted` also knows the secrets of every config that this process has read, since an error may quote one bare.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

REDACTED = "<redacted-secret>"

# These match a name in snake case, with "_" at both ends.
_ABOUT_A_SECRET = re.compile(r"_(file|path|dir|folder|env|var|name|type|length|len|size|url|uri|endpoint)_$")
_PASSWORD = re.compile(r"(password|passwd|passphrase|passcode)s?_|_(pwd|(db|smtp|user|login)_pass)_$")
_CREDENTIAL = re.compile(
    r"_(api|access|secret|private|auth|client|consumer|app|account|license|signing|encryption|subscription)_?keys?_"
    r"|_(api|access|auth|refresh|bearer|session|bot|hf|hub)_?tokens?_"
    r"|_(api|client|app)_?secrets?_"
    r"|_(secrets?|credentials?|creds|auth|authorization|cookies?|mnemonic|seed_phrase)_$"
)
_VOCABULARY_TOKEN = re.compile(r"_(eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|image|base|quote)_token_$")
_LONGEST_TICKER = 7  # token="USDC" is what is traded
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# Each has the secret as its group. Repeats are bounded or possessive, so the time is linear in the text's length.
_SECRET_FORMS = [
    re.compile(form)
    for form in (
        r"://(?<!file://)[^\s:/\[]{0,256}+:(?!\d{1,5}(?:[/?#,]|$))([^\s\"']{1,512})@(?=[\w\[/])",  # a URL's password
        r"https?://([\w-]{16,512}+)@",  # a token in place of the user's name
        r"[?&](?i:key|token|sig|(?:x-amz-|x-goog-)?signature)=([^\s'\"&#]{8,}+)",  # within a URL's query
        r"B(?:earer|asic) ((?=[\w.~+/=-]{0,64}[\d=])[\w.~+/=-]{8,}+)",
        r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)([\w/:-]++)",
        r"(hf_[A-Za-z0-9]{30,}+|gh[opsu]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+|A[KS]IA[A-Z0-9]{16})",
        r"((?:sk(?<![\w-]sk)|glpat|xox[abp])-(?=[\w-]{0,64}\d)[\w-]{20,}+)",
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]++)",
    )
]
# name=value in a query, a connection string, a command or a repr, and name: value in JSON or YAML.
_NAME = re.compile(r"(?<![\w.-])([\w.-]{1,200}+)[\"']?[ \t]{0,9}([=:])[ \t]{0,9}")
_VALUE = re.compile(r"b?'([^'\n]{1,4096}+)'?|b?\"([^\"\n]{1,4096}+)\"?|([^\s'\"&;,()\[\]{}]{1,4096}+)")

_known: set[str] = set()


def without_secrets(value: Any) -> Any:
    """A copy of nested dicts and lists with `REDACTED` for each secret, also where another option repeats it."""
    secrets = _distinctive_secrets(value)
    _known.update(secrets)
    return _replaced(value, (), secrets)


def remember_secrets(config: Any) -> None:
    """So that `redacted` knows them."""
    _known.update(_distinctive_secrets(config))


def masked(text: str) -> str:
    """`text` without the secrets that their form or their name gives away."""
    pieces, position = [], 0
    for start, end in _secret_spans(text):
        pieces += [text[position:start], REDACTED]
        position = end
    return "".join(pieces) + text[position:]


def redacted(message: str) -> str:
    """`masked`, and without any secret that this process has seen in a config."""
    return masked(_without(message, _known.copy()))


def redacted_keys(section: Mapping[Any, Any]) -> list[str]:
    """The dotted paths of the options that hold `REDACTED`."""
    keys = []
    for key in section:
        if isinstance(section[key], Mapping):
            keys += [f"{key}.{inner}" for inner in redacted_keys(section[key])]
        elif any(isinstance(leaf, str) and REDACTED in leaf for _, leaf in _leaves(section[key], ())):
            keys.append(str(key))
    return keys


def _is_secret(names: tuple[str, ...], value: Any) -> bool:
    """`names` are the keys that lead to `value`. All text within a section such as `credentials` is secret."""
    if type(value) is int:
        return bool(names) and _kind_of(names[-1]) == "password"
    if not (isinstance(value, str | bytes) and value and names):
        return False
    if any(_kind_of(name) in ("password", "credential") for name in names):
        return True
    if _kind_of(names[-1]) == "token":
        return len(value) > _LONGEST_TICKER and not (isinstance(value, str) and value[0] + value[-1] in ("<>", "[]"))
    if _kind_of(names[-1]) == "key" and isinstance(value, str):  # sort_key="close" is none
        return any(not run.isalpha() for run in _LONG_RUN.findall(value[:256]))
    return False


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> str | None:
    words = re.findall(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]+|[A-Z]", name.rpartition(".")[2])
    snake = f"_{'_'.join(words).lower()}_"
    if _ABOUT_A_SECRET.search(snake) or _VOCABULARY_TOKEN.search(snake):
        return None
    if _PASSWORD.search(snake):
        return "password"
    if _CREDENTIAL.search(snake):
        return "credential"
    if snake.endswith("_token_"):
        return "token"
    return "key" if snake.endswith("_key_") else None


def _secret_spans(text: str) -> list[tuple[int, int]]:
    """Where the secrets in `text` start and end, with those that overlap joined."""
    found = [match.span(1) for form in _SECRET_FORMS for match in form.finditer(text)]
    for name in _NAME.finditer(text) if "=" in text or ":" in text else ():
        if _kind_of(name[1]) and (value := _VALUE.match(text, name.end())):
            group = value.lastindex or 0
            is_bare = group == 3
            if is_bare and (value[0] in ("None", "True", "False", "dict") or text.startswith("(", value.end())):
                continue
            if is_bare and name[2] == ":" and not _is_distinctive(value[0]):  # as in "Wrong password: try again"
                continue
            if _is_secret((name[1],), value[group]):
                found.append(value.span(group))
    spans: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _distinctive_secrets(config: Any) -> set[str]:
    secrets: set[str] = set()
    for names, leaf in _leaves(config, ()):
        if isinstance(leaf, str):
            secrets.update(leaf[start:end] for start, end in _secret_spans(leaf))
            if _is_secret(names, leaf):
                secrets.add(leaf)
    return {secret for secret in secrets if _is_distinctive(secret) and secret not in REDACTED}


def _is_distinctive(secret: str) -> bool:
    """Whether it could not also be an ordinary word or number, as the password "trading" could."""
    return len(secret) >= 12 or (len(secret) >= 6 and not secret.isalpha() and not secret.isdigit())


def _without(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets, key=lambda each: (-len(each), each)):
        text = text.replace(secret, REDACTED)
    return text


def _leaves(value: Any, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key in value:
            yield from _leaves(value[key], (*names, str(key)))
    elif type(value) in (list, tuple, set):
        for item in value:
            if type(item) not in (int, float):  # a list of numbers may be long
                yield from _leaves(item, names)
    else:
        yield names, value


def _replaced(value: Any, names: tuple[str, ...], secrets: set[str]) -> Any:
    if type(value) is float:
        return value
    if isinstance(value, Mapping):
        return {_replaced(key, (), set()): _replaced(value[key], (*names, str(key)), secrets) for key in value}
    if type(value) in (list, tuple, set):
        return type(value)(_replaced(item, names, secrets) for item in value)
    if _is_secret(names, value):
        return REDACTED
    return masked(_without(value, secrets)) if isinstance(value, str) else value
