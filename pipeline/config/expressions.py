"""Check that the SQL of a derived column is one expression, which sees nothing but one row.

DuckDB's own parser reads it, and is loaded only if there is one.
"""

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pipeline.config.values import ExplainedError
from pipeline.database import connect

_CLAUSES = {"type", "cte_map", "select_list", "from_table", "aggregate_handling"}
_FORBIDDEN = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "a star",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's position",
}
# DuckDB does not call these volatile, but they look at the clock or at the database.
_OUTSIDE_THE_ROW = re.compile(
    r"(get_)?current_\w+|now|today|localtime(stamp)?|transaction_timestamp|txid_current"
    r"|get(env|variable)|in_search_path|json_serialize_plan"
)
_FROM_EPOCH = {"epoch_ms", "make_timestamp", "make_timestamp_ms", "make_timestamp_ns"}


class Expression(NamedTuple):
    text: str
    paths: tuple[tuple[str, ...], ...]  # Of the columns that it names.
    counts_from_epoch: bool  # Whether a time that it gives is a count from 1970, and so in UTC.

    @property
    def columns(self) -> list[str]:
        return [".".join(path) for path in self.paths]


@lru_cache(256)
def parsed(text: str) -> Expression:
    """Return the expression, or raise an error that quotes it."""
    try:
        nodes = list(_checked_nodes(text, frozenset()))
    except ExplainedError as error:
        raise ExplainedError(f"{text!r} {error}") from None
    paths = [tuple(node["column_names"]) for node in nodes if node["class"] == "COLUMN_REF"]
    calls = {
        (node["function_name"], len(node.get("arguments", ())))
        for node in nodes
        if node["class"] == "FUNCTION"
    }
    from_epoch = any((name, 1) in calls for name in _FROM_EPOCH) and ("timezone", 2) not in calls
    distinct = {".".join(path).casefold(): path for path in reversed(paths)}  # As SQL has it.
    return Expression(text, tuple(reversed(distinct.values())), from_epoch)


def _checked_nodes(text: str, expanding: frozenset[str]) -> Iterator[dict[str, Any]]:
    """Yield the nodes of the syntax tree. Macros are checked too, but not those now `expanding`."""
    for node in _nodes(_tree(text), frozenset()):
        if node["class"] in _FORBIDDEN:
            raise ExplainedError(f"has {_FORBIDDEN[node['class']]}, but an expression sees one row")
        if node["class"] == "COLUMN_REF" and len(names := node["column_names"]) == 1:
            if re.fullmatch(r"current_(date|time(stamp)?)|localtime(stamp)?", names[0].lower()):
                raise ExplainedError(f"uses {names[0]}, which would differ from run to run")
        elif node["class"] == "FUNCTION":
            _check_function(
                node["function_name"].lower(), len(node.get("arguments", ())), expanding
            )
        yield node


def _tree(text: str) -> Any:
    query = (
        "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true, skip_default := true)"
    )
    with connect() as connection:
        tree = json.loads(connection.execute(query, [f"SELECT ({text}\n), {text}"]).fetchone()[0])
    if tree["error"]:
        raise ExplainedError(f"is not an expression of SQL: {tree['error_message']}")
    select, *others = (statement["node"] for statement in tree["statements"])
    is_bare = select.keys() == _CLAUSES and select["from_table"]["type"] == "EMPTY"
    if others or not is_bare or len(select["select_list"]) != 2:
        raise ExplainedError("must be one expression, and not a query")
    return select["select_list"][0]


def _nodes(tree: Any, parameters: frozenset[str]) -> Iterator[dict[str, Any]]:
    """Yield the nodes, less the uses of a lambda's parameters."""
    if isinstance(tree, dict):
        if tree.get("syntax_type") == "LAMBDA_KEYWORD":
            named = (node.get("column_names", ()) for node in _nodes(tree["lhs"], frozenset()))
            parameters |= {name.casefold() for names in named for name in names}
        if "class" in tree and tree.get("column_names", [""])[0].casefold() not in parameters:
            yield tree
    for child in (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
    ):
        yield from _nodes(child, parameters)


def _check_function(name: str, arguments: int, expanding: frozenset[str]) -> None:
    forms = _functions().get(name, [])
    volatile = name != "error" and any(stability == "VOLATILE" for _, stability, _ in forms)
    if volatile or _OUTSIDE_THE_ROW.fullmatch(name) or (name, arguments) == ("age", 1):
        raise ExplainedError(f"uses {name}, which depends on more than the row")
    if not forms:
        raise ExplainedError(f"uses {name}, which DuckDB does not have")
    if name == "unnest" or not any(kind in ("scalar", "macro") for kind, _, _ in forms):
        raise ExplainedError(f"uses {name}, which does not make one value of one row")
    for kind, _, definition in forms:
        if kind == "macro" and name not in expanding:
            list(_checked_nodes(definition, expanding | {name}))


@cache
def _functions() -> dict[str, list[tuple[str, str | None, str]]]:
    functions: dict[str, list[Any]] = {}
    query = (
        "SELECT function_name, function_type, stability, macro_definition FROM duckdb_functions()"
    )
    with connect() as connection:
        for name, *form in connection.execute(query).fetchall():
            functions.setdefault(name, []).append(form)
    return functions


def sql_name(column: str) -> str:
    """Return a column's name as an expression would have it."""
    return (
        column if column.replace(".", "_").isidentifier() else '"' + column.replace('"', '""') + '"'
    )
