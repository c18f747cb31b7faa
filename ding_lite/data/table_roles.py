"""Tells which of a logged table's columns hold the observation, the action, the reward and so on."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize

import pandas as pd

from ding_lite.data.dataset import ARRAY_SPELLINGS, Headings
from ding_lite.data.table_files import DataStart, Rows
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.step_measures import DURATION
from ding_lite.utils.errors import brief, did_you_mean
from ding_lite.utils.notices import inform

EPISODE, STEP, TIME, PROBABILITY = "episode", "step", "time", "probability"
_SPELLINGS = {
    **ARRAY_SPELLINGS,
    "timelimit.truncated": "truncated",
    **dict.fromkeys(("t", "timestep", "time_step"), STEP),
    **dict.fromkeys(("episode_id", "episode_index", "ep", "ep_id", "trajectory", "traj_id"), EPISODE),
}
_FOR_ESTIMATES = {
    **dict.fromkeys((TIME, "date", "timestamp", "datetime"), TIME),
    **dict.fromkeys((PROBABILITY, "propensity", "action_prob", "action_probability"), PROBABILITY),
}
_ALSO_IF_OBSERVED = {STEP: (STEP, "timestep", "time_step"), TIME: (TIME, "date", "timestamp", "datetime")}
_SCALAR_ROLES = ("reward", "terminated", "truncated", "done", DURATION, EPISODE, STEP)
NUMBERED = re.compile(r"(.+?)[ _.\[]?(\d+)\]?")  # obs_3, obs.3, obs[3] or obs3


class ColumnRoles:
    """Tells which columns hold each array: by `policy.collect.columns`, or else by the usual headings."""

    def __init__(self, columns: Mapping[str, Any], arrays: Iterable[str], has_an_env: bool = True) -> None:
        """`arrays` names those of observations and actions. With an env, nothing reads a time or a probability."""
        self._spellings = _SPELLINGS if has_an_env else _SPELLINGS | _FOR_ESTIMATES
        self._roles = [*arrays, *_SCALAR_ROLES, *([] if has_an_env else [TIME, PROBABILITY])]
        self._configured = _flattened(columns)  # for each role, its headings or patterns; None to read none
        self._configured_names = [name for names in self._configured.values() for name in names or ()]
        unknown = sorted(self._configured.keys() - {*self._roles, TIME, PROBABILITY})
        if unknown:
            case = "for this env" if has_an_env else "with no env"
            raise ContractViolation(
                f"policy.collect.columns has {unknown[0]}, but {case} its keys are: {', '.join(self._roles)}."
            )
        self._configured = {role: names for role, names in self._configured.items() if role in self._roles}

    def is_configured(self, role: str) -> bool:
        return role in self._configured

    def find_data(self, rows: Rows) -> DataStart | None:
        """Find where the data starts among a file's first `rows`, or return None if no row has several cells.

        The header is the first row with the most of the headings that are looked for. Rows above it are titles.
        """
        candidates = [index for index, row in enumerate(rows) if sum(map(bool, row)) > 1]
        if not candidates:
            return None
        wanted = {folded_heading(name) for name in self._configured_names}
        patterns = [name for name in wanted if re.search(r"[*?[]", name)]

        def is_wanted(cell: str) -> bool:
            heading = folded_heading(cell)
            if heading in wanted or any(fnmatchcase(heading, pattern) for pattern in patterns):
                return True
            numbered = NUMBERED.fullmatch(cell)
            return self._role_of(numbered[1] if numbered else cell) in self._roles

        counts = {index: sum(map(is_wanted, filter(None, rows[index]))) for index in candidates}
        header = max(candidates, key=counts.__getitem__)
        # If no separator shows a wanted heading, rows of one width tell the separator, so errors can list the headings.
        share_as_wide = sum(len(row) == len(rows[header]) for row in rows) / len(rows)
        return DataStart(header + 1, counts[header] + share_as_wide)

    def spelt_as_configured(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rename each heading that the config spells with another case or spacing, since the policy keeps the names."""
        absent = {folded_heading(name): name for name in self._configured_names if name not in frame.columns}
        others = [heading for heading in frame.columns if heading not in self._configured_names]
        return frame.rename(columns={heading: absent.get(folded_heading(heading), heading) for heading in others})

    def assign(self, headings: list[str]) -> Headings:
        """The columns of each role that the table has, in the order in which they fill the array."""
        chosen = {
            role: _matching(role, names, headings) for role, names in self._configured.items() if names is not None
        }
        free = [heading for heading in headings if not any(heading in names for names in chosen.values())]
        for role in self._roles:
            if role in self._configured:
                continue
            if usual := self._usual_columns(role, free):
                chosen[role] = usual
        for role, names in _ALSO_IF_OBSERVED.items() if TIME in self._roles else ():
            observed = [heading for heading in chosen.get("obs", ()) if folded_heading(heading) in names]
            if observed and role not in chosen and role not in self._configured:
                chosen[role] = observed[:1]
        required = [role for role in self._roles if role.startswith(("obs", "action")) and "action_mask" not in role]
        lacking = [role for role in required if role not in chosen]
        if lacking:
            raise ContractViolation(
                f"say which columns hold {lacking[0]}, in policy.collect.columns. It has: {brief(headings)}."
            )
        if STEP not in self._configured and EPISODE not in chosen:  # the steps may count from 0 again and again
            chosen.pop(STEP, None)
        self._check_other_columns(chosen, headings)
        for role in chosen:
            if role.startswith("next_obs"):
                chosen[role] = _in_the_order_of(chosen.get(role.removeprefix("next_"), []), chosen[role])
        return {role: tuple(names) for role, names in chosen.items()}

    def _check_other_columns(self, chosen: dict[str, list[str]], headings: list[str]) -> None:
        """List the columns that are not read. Refuse one that repeats a heading, or seems to be a next observation."""
        used = [name for names in chosen.values() for name in names]
        unused = [heading for heading in headings if heading not in used]
        repeated = [name for name in used if headings.count(name) > 1 or f"{name}.1" in unused]  # as pandas renames it
        if repeated:
            raise ContractViolation(f"it has two columns named {repeated[0]!r}.")
        if unused:
            inform(f"These columns are not read: {brief(unused)}. policy.collect.columns says which are.")
        is_next_obs_settled = any(role.startswith("next_obs") for role in (*chosen, *self._configured))
        like_next_obs = [name for name in unused if "next" in name.lower()]
        if like_next_obs and not is_next_obs_settled:
            raise ContractViolation(
                f"its column {like_next_obs[0]!r} is not read. Give the next observation's columns as next_obs in "
                "policy.collect.columns, or next_obs=None if it has none."
            )

    def _usual_columns(self, role: str, headings: list[str]) -> list[str]:
        """The column with the role's name, or those with that name and a number, such as obs_0, by their numbers."""
        if role in headings:
            return [role]
        synonyms = [heading for heading in headings if self._role_of(heading) == role]
        if synonyms:
            return synonyms[:1]
        numbered = filter(None, map(NUMBERED.fullmatch, headings))
        return _by_number([match for match in numbered if self._role_of(match[1]) == role])

    def _role_of(self, heading: str) -> str:
        """Our name for a heading: "obs/cash" for "State/cash", and "next_obs" for "Next obs"."""
        root, slash, field = heading.partition("/")
        root = folded_heading(root).replace(" ", "_")
        return self._spellings.get(root, root) + slash + field


def folded_heading(heading: str) -> str:
    """A heading without the differences that typing makes: case, spacing and the form of accents."""
    return " ".join(normalize("NFKC", heading).casefold().split())


def _flattened(columns: Mapping[str, Any], prefix: str = "") -> dict[str, list[str] | None]:
    """`policy.collect.columns` with a key for each array, such as "obs/cash", and a list for each value."""
    flat: dict[str, list[str] | None] = {}
    for key, value in columns.items():
        role = f"{prefix}{key}"
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{role}/")
        elif isinstance(value, list | tuple | pd.Index):
            flat[role] = [str(name) for name in value]
        else:
            flat[role] = None if value is None else [str(value)]
    return flat


def _matching(role: str, names: list[str], headings: list[str]) -> list[str]:
    """The columns that `names` stand for. A name may be a pattern, such as "price_*", whose columns go by number."""
    columns = []
    for name in names:
        found = [name] if name in headings else [heading for heading in headings if fnmatchcase(heading, name)]
        if not found:
            found = [heading for heading in headings if fnmatchcase(folded_heading(heading), folded_heading(name))]
        if not found:
            hint = did_you_mean(name, headings) or f" It has: {brief(headings)}."
            raise ContractViolation(
                f"policy.collect.columns names {name!r} for {role}, but it has no such column.{hint}"
            )
        numbered = list(filter(None, map(NUMBERED.fullmatch, found)))
        is_one_series = len(numbered) == len(found) and len({match[1] for match in numbered}) == 1
        columns += _by_number(numbered) if is_one_series else found
    return columns


def _by_number(numbered: list[re.Match[str]]) -> list[str]:
    return [match[0] for match in sorted(numbered, key=lambda match: int(match[2]))]


def _in_the_order_of(obs_names: list[str], next_names: list[str]) -> list[str]:
    """Reorder the next observation's columns, such as next_x and next_y, to match the observation's, x and y.

    If the names do not pair up, `next_names` keeps the order in which the table or the config lists them.
    """

    def stem(name: str) -> str:
        return re.sub(r"next|[\W_]", "", name.lower())

    by_stem = {stem(name): name for name in next_names}
    if len(by_stem) == len(next_names) and sorted(by_stem) == sorted(map(stem, obs_names)):
        return [by_stem[stem(name)] for name in obs_names]
    return next_names
