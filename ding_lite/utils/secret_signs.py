"""Detects API keys, tokens and passwords, by an option's name, by its value, or by their format within a text."""

import math
import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any


class NameKind(Enum):
    """What an option's name says about whether its value is a secret."""

    PASSWORD = auto()
    CREDENTIAL = auto()
    IN_DOUBT = auto()  # a token may be what is traded, so the value must look random
    ORDINARY = auto()


# These match a name in snake case, without digits and with "_" at both ends.
_NOT_THE_SECRET = re.compile(
    r"_(file|path|dir|folder|env|var|name|type|length|len|size|url|uri|endpoint|policy|attempts|count)_$"
    r"|_(eos|bos|pad|unk|sep|cls|mask|stop|start|end|special|image|base|quote)_token_$"
    r"|_(first|second|last|forward|backward|single|multi|one|two|low|high|band|render|by|per|on|to)_pass_$"
)
_COUNT_OR_SWITCH = re.compile(r"_(n|num|max|min|use|has|is|allow|require)_")
_PASSWORD = re.compile(
    r"(password|passwd|passphrase|passcode)s?_|_(db|pg|smtp|mqtt|ftp|ssh|user|admin)?(pass|pwd|pw)_$"
)
_CREDENTIAL = re.compile(
    r"_(api|access|secret|private|auth|client|consumer|app|license|signing|encryption|subscription)_?keys?_"
    r"|_(api|access|auth|refresh|bearer|session|bot|hf|hub)_?tokens?_"
    r"|_(api|client|app)_?secrets?_"
    r"|_(secrets?|credentials?|creds|(auth|authorization)(_headers?)?|bearer|jwt|mnemonic|seed_phrase)_$"
)
_IN_DOUBT = re.compile(r"(token|key|cookies?|_key_id|_app_?id|_api|_pat|_sas|_login|_license)_$|secret")
_NOT_SECRET_IN_A_SECTION = {"type", "host", "port", "region", "mode", "method", "scheme"}
_USER_NAME = re.compile(r"(user|login|account)(_?name)?$", re.IGNORECASE)
_SETTINGS = {"none", "auto", "basic", "digest", "oauth", "oauth2"}  # as in auth="none"
_PATH = re.compile(r"(~|\.{0,2}|[A-Z]:)([/\\][\w .-]*)+")
# A smaller number is a setting: pass=2 is an action, and secret=42 the answer to a game.
_LEAST_NUMBER = {NameKind.PASSWORD: 1000, NameKind.CREDENTIAL: 10**9}

_PIECE = re.compile(r"[A-Z]++(?![a-z])|[A-Z]?[a-z]+|[A-Z]")
_RUN = re.compile(r"[A-Za-z0-9]{10,}")
_NO_WORD = re.compile(r"^.{1,2}$|^[^aeiouy]+$|[^aeiouy]{5}", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CONTRACT_ADDRESS = re.compile(r"0x[0-9a-fA-F]{40}")

# Each form has the secret as its group, and is tried only on a text that holds its key, which is quick to look for.
# Repeats are bounded or possessive, so the time is linear in the text's length.
_FORMS = {
    "://": re.compile(r"://(?<!file://)[^\s:/\[]{0,256}+:(?!\d{1,5}(?:[/?#,]|$))([^\s\"']{1,512})@(?=[\w\[/])"),
    "http": re.compile(r"https?://([\w-]{16,512}+)@"),  # a token in place of the user's name
    "@": re.compile(r":(?!//)([^\s:\"']{1,512})@(?:tcp|unix)\("),  # Go's address of a MySQL server
    "=": re.compile(r"[?&](?i:key|token|sig|(?:x-amz-|x-goog-)?signature)=([^\s'\"&#]{8,}+)"),
    "Bearer ": re.compile(r"Bearer ((?=[\w.~+/=-]{0,64}[\d=])[\w.~+/=-]{8,}+)"),
    "uthorization": re.compile(r"uthorization[\"']?[:=] ?(?i:bearer|basic|token|bot|api-?key) ([\w.~+/=:-]++)"),
    "hooks": re.compile(r"(?:hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)([\w/:-]++)"),
    "telegram": re.compile(r"api\.telegram\.org/bot([\w/:-]++)"),
    "_": re.compile(r"(hf_[A-Za-z0-9]{30,}+|gh[opsu]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+)"),
    "IA": re.compile(r"(A[KS]IA[A-Z0-9]{16})"),
    "-": re.compile(r"((?:sk(?<![\w-]sk)|glpat|xox[abp])-(?=[\w-]{0,64}\d)[\w-]{20,}+)"),
    "eyJ": re.compile(r"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]++\.[\w-]*+)"),  # a JSON Web Token
    "PRIVATE KEY": re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----([^-]++)"),
}
# In these, the group must look random too.
_FORMS_IN_DOUBT = {
    "Basic ": re.compile(r"Basic ([\w+/=]++)"),
    "Token ": re.compile(r"Token ([\w.~+/=-]++)"),
    "@": re.compile(r":([\w-]{10,512}+)@\w"),  # user:password@host
}
# name=value in a query, a connection string or a repr; name: value in JSON or YAML; and the repr of a pair.
# The name is matched backwards from the sign, since signs are far fewer than words.
_SIGN = re.compile(r"[=:,](?:(?<!,)|(?<=[\"'],))[ \t]{0,9}")
_REVERSED_NAME = re.compile(r"[ \t]{0,9}[\"']?([\w.-]{1,200}+)")
_VALUE = re.compile(r"b?'([^'\n]{1,4096}+)'?|b?\"([^\"\n]{1,4096}+)\"?|([^\s'\"&;,()\[\]{}]{1,4096}+)")
_FLAG = re.compile(r"--(?<![\w-]--)(\w[\w.-]{0,200}+)[ \t]++(?=('[^'\n]{1,4096}+'|\"[^\"\n]{1,4096}+\"|[^\s'\"-]\S*+))")


def is_secret(names: tuple[str, ...], value: Any) -> bool:
    """Whether `value` is a secret, judged by the keys `names` that lead to it.

    An enclosing section's name, such as `credentials`, counts too.
    """
    if type(value) is int:
        return bool(names) and value >= _least_secret_number(names)
    if not (isinstance(value, str | bytes) and value and names):
        return False
    kinds = set(map(kind_of, names))
    if kinds == {NameKind.ORDINARY} or names[-1] in _NOT_SECRET_IN_A_SECTION:
        return False
    text = value if isinstance(value, str) else value.decode("latin-1")
    if text in _SETTINGS or (names[-1].lower() == "pwd" and _PATH.fullmatch(text)):  # the working folder
        return False
    return NameKind.PASSWORD in kinds or NameKind.CREDENTIAL in kinds or looks_random(text)


def _least_secret_number(names: tuple[str, ...]) -> float:
    is_in_a_secret_section = any(kind_of(name) in _LEAST_NUMBER for name in names[:-1])
    if is_in_a_secret_section and names[-1] not in _NOT_SECRET_IN_A_SECTION:
        return _LEAST_NUMBER[NameKind.PASSWORD]
    return _LEAST_NUMBER.get(kind_of(names[-1]), math.inf)


@lru_cache(maxsize=4096)
def kind_of(name: str) -> NameKind:
    snake = f"_{'_'.join(_PIECE.findall(name.rpartition('.')[2])).lower()}_"
    if _NOT_THE_SECRET.search(snake):
        return NameKind.ORDINARY
    if _COUNT_OR_SWITCH.match(snake) and (_PASSWORD.search(snake) or _CREDENTIAL.search(snake)):
        return NameKind.IN_DOUBT
    if _PASSWORD.search(snake):
        return NameKind.PASSWORD
    if _CREDENTIAL.search(snake):
        return NameKind.CREDENTIAL
    return NameKind.IN_DOUBT if _IN_DOUBT.search(snake) else NameKind.ORDINARY


def looks_random(text: str) -> bool:
    """Whether `text` holds a UUID, or a long run of letters and digits that does not read as words or a ticker."""
    if _CONTRACT_ADDRESS.fullmatch(text):
        return False
    return bool(_UUID.search(text[:512])) or any(map(_is_random_run, _RUN.findall(text[:512])))


def is_distinctive(secret: str) -> bool:
    """Whether `secret` could not also be an ordinary word or number, as the password "trading" could."""
    return len(secret) >= 12 or (len(secret) >= 6 and not secret.isalpha() and not secret.isdigit())


def is_hidden_in_messages(name: str, secret: str) -> bool:
    """Whether the secret of the option `name` is replaced wherever a message holds it. Paths hold users' names."""
    is_long_number = secret.isdigit() and len(secret) >= 6 and len(secret.rstrip("0")) > 3  # 100000 is a count
    return (is_distinctive(secret) or is_long_number) and not _USER_NAME.search(name)


def is_named_by(before: str, item: str) -> bool:
    """Whether `item` is a secret because of the item before it in a list: a flag, or a header's name."""
    if len(before) > 200 or not is_secret((before,), item):
        return False
    return not item.startswith("--") if before.startswith("--") else _is_no_prose(item)


def secret_spans(text: str) -> list[tuple[int, int]]:
    """Where the secrets in `text` start and end, with those that overlap joined."""
    found = _spans_after_a_name(text) + _spans_after_a_flag(text)
    for key, form in _FORMS.items():
        if key in text:
            found += [match.span(1) for match in form.finditer(text)]
    for key, form in _FORMS_IN_DOUBT.items():
        if key in text:
            found += [match.span(1) for match in form.finditer(text) if looks_random(match[1])]
    spans: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def _spans_after_a_name(text: str) -> list[tuple[int, int]]:
    """Where the secret values of `name=value`, `name: value` and `("name", "value")` start and end."""
    spans = []
    backwards = text[::-1]
    for sign in _SIGN.finditer(text):
        before = _REVERSED_NAME.match(backwards, len(text) - sign.start())
        if not before:
            continue
        name = before[1][::-1]
        if kind_of(name) is NameKind.ORDINARY:
            continue
        value = _VALUE.match(text, sign.end())
        if value and _is_secret_after(name, sign[0][0], value):
            spans.append(value.span(value.lastindex or 0))
    return spans


def _is_secret_after(name: str, sign: str, match: re.Match[str]) -> bool:
    """Whether `match`, a match of `_VALUE` that follows `name` and `sign`, is a secret."""
    value = match[match.lastindex or 0]
    is_quoted = match[3] is None
    if sign == ",":
        return is_quoted and is_named_by(name, value)
    if not is_quoted:
        if value in ("None", "True", "False", "dict") or match.string.startswith("(", match.end()):
            return False
        if sign == ":" and not _is_no_prose(value):  # as in "Wrong password: try again"
            return False
    return is_secret((name,), value)


def _spans_after_a_flag(text: str) -> list[tuple[int, int]]:
    """Where the secret values of flags such as `--password value` start and end."""
    spans = []
    for flag in _FLAG.finditer(text):
        start, end = flag.span(2)
        if text[start] in "'\"":
            start, end = start + 1, end - 1
        if is_secret((flag[1],), text[start:end]):
            spans.append((start, end))
    return spans


def _is_random_run(run: str) -> bool:
    """Whether a run of letters and digits mixes in many numbers, or has many letters that form no word."""
    pieces = _PIECE.findall(run)
    numbers = re.findall(r"\d+", run)
    if len(run) >= 16 and len(numbers) >= 3:
        return True
    if len(run) >= 16 and numbers and run.isupper() and max(map(len, numbers)) < 4:  # a ticker has a date or a lot
        return True
    if len(pieces) < 3 or (len(run) < 16 and not numbers):
        return False
    odd_letters = sum(len(piece) for piece in pieces if _NO_WORD.search(piece))
    return odd_letters >= max(5, sum(map(len, pieces)) / 4)


def _is_no_prose(text: str) -> bool:
    return looks_random(text) or (is_distinctive(text) and any(map(str.isdigit, text)))
