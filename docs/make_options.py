"""Writes docs/options.md from the schemas. Run it after changing an option: python -m docs.make_options"""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ding_lite.config import Schema
from ding_lite.entry.settings import RunConfig
from ding_lite.envs.settings import EnvConfig
from ding_lite.games.settings import SelfPlayOption
from ding_lite.lm.tasks import TextEnvConfig
from ding_lite.logs.settings import SpacesConfig
from ding_lite.policy.lr_scheduler import LrSchedulerConfig
from ding_lite.utils import ENV_REGISTRY, POLICY_REGISTRY
from dizoo.atari import AtariConfig
from dizoo.gym_task import GymTaskConfig
from dizoo.petting_zoo import PettingZooConfig
from dizoo.trading.settings import TradingConfig

PAGE = Path(__file__).with_name("options.md")
Row = tuple[str, str, str]  # key, default, meaning


@cache
def docstrings(schema: type) -> dict[str, str]:
    body = ast.parse(textwrap.dedent(inspect.getsource(schema))).body[0].body  # type: ignore[attr-defined]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(text.value).split())
        for field, text in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def rows(schema: type[Schema], path: str, values: Any = None) -> Iterator[Row]:
    parents = [parent for parent in schema.__mro__ if issubclass(parent, Schema)]
    for name, field in schema.model_fields.items():
        default = field.default if values is None else getattr(values, name)
        meaning = next((docstrings(parent)[name] for parent in parents if name in docstrings(parent)), "")
        if field.annotation is type(None) or get_args(field.annotation) in ((False,), (0,)):
            continue  # an option of the others, which this one refuses
        if get_origin(field.annotation) is Literal and len(choices := get_args(field.annotation)) > 1:
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        if meaning and not isinstance(default, Schema):
            yield f"{path}{name}", "required" if field.is_required() else f"`{default!r}`", meaning
        elif isinstance(default, LrSchedulerConfig):
            yield f"{path}{name}", f"`dict(type={default.type!r})`", meaning
        for section in (field.annotation, *get_args(field.annotation)):
            if isinstance(section, type) and issubclass(section, Schema):
                yield from rows(section, f"{path}{name}.", default or None)


def table(title: str, own: list[Row], *more: str) -> str:
    headings = ["Key", "Default", "Meaning", *more]
    lines = [f"| `{key}` | {default} | {meaning} |" for key, default, meaning in own]
    return "\n".join([f"## {title}", "", f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines, ""])


def page() -> str:
    """An option is described once, with the algorithms that have it and each one's default."""
    names = [name for name in POLICY_REGISTRY.query() if POLICY_REGISTRY.is_built_in(name)]
    defaults: dict[tuple[str, str], dict[str, str]] = {}
    for name in names:
        for key, default, meaning in rows(POLICY_REGISTRY.get(name).Config, "policy."):
            defaults.setdefault((key, meaning), {})[name] = default
    sections: dict[str, list[Row]] = {}
    for (key, meaning), own in defaults.items():
        usual = max(own.values(), key=list(own.values()).count)
        others = [f"{name}: {default}" for name, default in own.items() if default != usual]
        lacking = [name for name in names if name not in own]
        users = "all" + f" but {', '.join(lacking)}" * bool(lacking) if len(lacking) < len(own) else ", ".join(own)
        section = ".".join(key.split(".")[:-1][:2])
        sections.setdefault(section, []).append((key, "; ".join([usual, *others]), f"{meaning} | {users}"))
    parts = ["# Options\n\nGenerated from the schemas by `python -m docs.make_options`."]
    parts.append("A few defaults [follow the run's budget](algorithms.md#defaults).\n")
    parts += [table("The top level", list(rows(RunConfig, ""))), table("Envs", list(rows(EnvConfig, "env.")))]
    parts.append(table("The trading and portfolio envs", list(rows(TradingConfig, "env."))))
    parts.append(table("The petting_zoo env", list(rows(PettingZooConfig, "env."))))
    parts.append(table("The atari env", list(rows(AtariConfig, "env."))))
    parts.append(table("The envs that stand for Gymnasium's", list(rows(GymTaskConfig, "env."))))
    for name in "pendulum", "mujoco", "simple_spread", "petting_zoo_pistonball":
        own_rows = rows(ENV_REGISTRY.get(name).config_schema, "env.")
        parts.append(table(f"The {name} env", [row for row in own_rows if row not in rows(GymTaskConfig, "env.")]))
    parts.append(table("A game's self-play", list(rows(SelfPlayOption, "policy."))))
    parts.append(table("Logs with no env", list(rows(SpacesConfig, "env."))))
    parts.append(table("A language model's prompts", list(rows(TextEnvConfig, "env."))))
    parts += [table(f"Under {section}", sorted(own), "Algorithms") for section, own in sorted(sections.items())]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
