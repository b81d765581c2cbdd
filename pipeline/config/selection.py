"""Define the keys that say which rows count, and when: `filter`, `time` and `schedule`."""

import re
from datetime import date, datetime
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from pipeline.config.section import Section
from pipeline.config.values import AnyCase, ExplainedError, Name, listed, one_of, plain

OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in", "not in")

_DIRECTIVES = "YymdbBjaAHIpMSfz"  # Those of strptime that mean the same everywhere.

_UNITS = {
    "minute": ("min", "mins"),
    "hour": ("h", "hr"),
    "day": ("d",),
    "week": ("w",),
    "month": ("mo",),
    "year": ("y",),
}


class Term(NamedTuple):
    """A term is one condition of a filter."""

    column: str
    operator: str
    values: tuple[Any, ...]  # One, unless the operator takes a list.


def _literal(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, dict) and list(value) == ["date"]:  # JSON has no type for dates.
        text = str(value["date"])
        return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    if value is not None and not isinstance(value, str | Real | date):
        raise ExplainedError(f"{value!r:.60} is not text, a number, a date or null")
    return value


def _term(entry: Any) -> Term:
    if not (isinstance(entry, list | tuple) and len(entry) == 3 and isinstance(entry[0], str)):
        raise ExplainedError(
            f'{entry!r:.80} is not a condition. Write [[column, "==", value], ...]; all must hold'
        )
    column, operator, value = entry
    operator = " ".join(str(operator).lower().split())
    operator = one_of({"=": "==", "<>": "!="}.get(operator, operator), OPERATORS)
    several = isinstance(plain(value), list | tuple | set)
    if several != operator.endswith("in") or (value is None and operator[0] in "<>"):
        expected = "a list" if operator.endswith("in") else "one value"
        raise ExplainedError(f"{operator!r} on column {column!r} takes {expected}")
    values = sorted(value, key=repr) if isinstance(value, set) else listed(value)
    return Term(column, operator, tuple(map(_literal, values)))


def _alternatives(value: Any) -> list[list[Term]]:
    """Parse one condition, a list that must all hold, or a list of such lists of which one must."""
    value = listed(value)
    for _ in range(2):
        first = value[0] if value else None
        nested = isinstance(first, list | tuple) and first and isinstance(first[0], list | tuple)
        if value and not nested:
            value = [value]
    return [[_term(entry) for entry in listed(terms)] for terms in value]


def _as_json(alternatives: list[list[Term]]) -> list[Any]:
    def written(term: Term) -> list[Any]:
        values = [{"date": v.isoformat()} if isinstance(v, date) else v for v in term.values]
        return [term.column, term.operator, values if term.operator.endswith("in") else values[0]]

    lists = [list(map(written, terms)) for terms in alternatives]
    return lists[0] if len(lists) == 1 else lists


Filter = Annotated[
    list[list[Term]],
    PlainValidator(_alternatives, json_schema_input_type=list[Any]),
    PlainSerializer(_as_json),
]


def _zone(name: str) -> str:
    name = "UTC" if name.upper() == "UTC" else name
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("not a time zone. Give an IANA name, such as Europe/Paris") from None
    return name


def duration(text: str) -> tuple[int, str]:
    """Return the count and the unit that "7d" or "3 months" stands for."""
    match = re.fullmatch(r"\s*(\d{1,6})\s*([a-z]+)\s*", text.lower())
    for unit, short in _UNITS.items():
        if match and int(match[1]) and match[2] in (unit, f"{unit}s", *short):
            return int(match[1]), unit
    raise ValueError("expected a whole number and a unit: 30min, 12h, 7d, 4w, 3mo or 1y")


def _cron(text: str) -> str:
    """Accept only what Prefect and `cronsim` read alike, as Prefect is too slow to load here."""
    from cronsim import CronSim, CronSimError

    fields, example = text.upper().split(), 'Give five fields, such as "0 3 * * *"'
    if len(fields) != 5:
        raise ValueError(f"it has {len(fields)} field(s). {example}")
    *_, day, _, weekday = fields
    try:
        CronSim(text, datetime(2000, 1, 1))
        CronSim(" ".join([*fields[:4], "*"]), datetime(2000, 1, 1))  # There is no 30 February.
    except CronSimError as error:
        raise ValueError(f"{error}. {example}") from None
    if "W" in day or re.search(r"L|(^|,)\w+/|,.*#|#.*,", weekday):
        raise ValueError("schedulers differ on such days. Use plain days, ranges and lists")
    if "*" not in (day, weekday) and re.search(r"[*#]", day + weekday):
        raise ValueError(
            "schedulers differ on whether both day fields must hold here, or either. Leave one as *"
        )
    return text


def _time_format(text: str) -> str:
    fields = [directive for directive in re.findall(r"%(.?)", text) if directive != "%"]
    if not set(fields) <= set(_DIRECTIVES) or len(set(fields)) < len(fields):
        known = " ".join(f"%{directive}" for directive in _DIRECTIVES)
        raise ValueError(f"a format may use each of these once: {known}")
    if not {"Y", "y"} & set(fields):
        raise ValueError("a format needs the year, as %Y or %y")
    if ("I" in fields) != ("p" in fields):
        raise ValueError("%I and %p go together; %H is the hour from 0 to 23")
    return text


Zone = Annotated[str, AfterValidator(_zone)]


class Time(Section):
    """These keys split the rows into periods, or keep only a recent window of them."""

    column: Name
    bucket: Annotated[Literal["hour", "day", "week", "month", "year"], AnyCase] | None = None
    window: Annotated[str, BeforeValidator(lambda v: duration(str(v)) and v)] | None = None
    timezone: Zone = "UTC"
    day_first: bool | None = None
    format: Annotated[str, AfterValidator(_time_format)] | None = None

    @model_validator(mode="after")
    def _has_a_use(self) -> Self:
        if not (self.bucket or self.window):
            raise ExplainedError("give `bucket`, `window` or both")
        return self


class Schedule(Section):
    """These keys say when a served job runs."""

    cron: Annotated[str, AfterValidator(_cron)]
    timezone: Zone = "UTC"
