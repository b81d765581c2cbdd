"""Read a config from YAML or a dict, and say what is wrong with it."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from pipeline.config.checks import check_estimate
from pipeline.config.estimate import Estimate, GridOptions
from pipeline.config.paths import holds_credentials, public_options
from pipeline.config.schema import Config
from pipeline.config.section import Section
from pipeline.config.values import ExplainedError, listed, suggest
from pipeline.config.variables import Variables
from pipeline.errors import ConfigError

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]


def load_config(
    source: ConfigSource, overrides: Sequence[str] = (), variables: Variables | None = None
) -> Config:
    """Read and check a config. Each override is `section.key=VALUE`, with VALUE in YAML.

    A file and the overrides may use environment variables. `variables` are any already filled in.
    """
    if isinstance(source, Config):
        return source
    variables = variables or Variables()
    if isinstance(source, Mapping):
        data, base, origin = _copied(source), Path.cwd(), "the config"
    else:
        data, base = _read(Path(source), variables), Path(source).absolute().parent
        origin = str(source)
    for override in overrides:
        apply_override(override, data, variables)
    try:
        return Config.model_validate(data, context={"base": base}).with_variables(variables)
    except ValidationError as error:
        problems = "\n".join(f"  {_explain(problem)}" for problem in error.errors())
        raise ConfigError(variables.scrubbed(f"Cannot use {origin}:\n{problems}")) from None


def load_recorded(data: Mapping[str, Any], has_variables: bool) -> Config:
    """Read a config from a manifest. Its private variables come from today's environment."""
    variables = Variables()
    return load_config(variables.refilled(data) if has_variables else data, (), variables)


def load_keywords(
    keywords: Mapping[str, Any], axes: int, sphere: bool, with_grid: bool, others: Collection[str]
) -> tuple[Estimate, GridOptions | None]:
    """Check the `estimate` and `grid` keys when they come as a function's keywords."""
    known = [*Estimate.model_fields, *GridOptions.model_fields]
    for key in keywords:
        if key not in known:
            raise ConfigError(f"Unknown keyword {key!r}. {suggest(key, [*known, 'weights'])}")
    estimate_keys = {k: v for k, v in keywords.items() if k in Estimate.model_fields}
    grid_keys = {k: v for k, v in keywords.items() if k in GridOptions.model_fields}
    try:
        estimate = Estimate.model_validate(estimate_keys)
        grid = GridOptions.model_validate(grid_keys) if with_grid else None
        check_estimate(estimate, grid, axes, sphere, others)
    except ValidationError as error:
        raise ConfigError("; ".join(map(_explain, error.errors()))) from None
    except ExplainedError as error:
        raise ConfigError(str(error)) from None
    return estimate, grid


def without_secrets(data: Any) -> Any:
    """Return a config that is safe to show, even if a secret stands under a wrong key."""
    if isinstance(data, Config):
        return data.recorded()
    if isinstance(data, list | tuple):
        return list(map(without_secrets, data))
    if not isinstance(data, Mapping):
        return "(hidden)" if holds_credentials(str(data)) else data
    known = {"boxcox", "date"}.union(*(kind.model_fields for kind in Section.__subclasses__()))
    shown = {key: without_secrets(value) for key, value in data.items() if key in known}
    if isinstance(derived := data.get("derive"), Mapping):  # Its keys are the user's own names.
        shown["derive"] = {name: without_secrets(text) for name, text in derived.items()}
    if (options := data.get("storage_options")) is not None:
        shown["storage_options"] = public_options(options) if isinstance(options, Mapping) else {}
    return shown


def _copied(data: Any) -> Any:
    """Copy the sections but not their values, since a storage option may be a live session."""
    return {k: _copied(v) for k, v in data.items()} if isinstance(data, Mapping) else data


def _parse(text: str, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or error
        raise ConfigError(f"{origin}{where} is not valid YAML: {problem}") from None


def _read(path: Path, variables: Variables) -> dict[str, Any]:
    if holds_credentials(str(path).replace(":/", "://")):
        raise ConfigError("The config must be a file, and not a URL with credentials.")
    try:
        content = path.read_bytes()
        # YAML may be in UTF-16, whose first bytes say so, as they do in JSON.
        text = content.decode(json.detect_encoding(content))
        data = variables.parse(text, lambda marked: _parse(marked, str(path)))
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not valid YAML: {error.reason}") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{path} must be a YAML mapping with the sections `input` and `output`.")
    return data


def apply_override(override: str, data: dict[str, Any], variables: Variables | None = None) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise ConfigError(f"--set {override:.20}... is not of the form section.key=VALUE.")
    *sections, last = key.strip().split(".")
    target = data
    for section in sections:
        if target.get(section) is None or isinstance(target[section], bool):
            target[section] = {}
        target = target[section]
        if not isinstance(target, dict):
            raise ConfigError(f"--set {key}: {section!r} is not a section.")
    target[last] = (variables or Variables()).parse(
        text, lambda marked: _parse(marked, f"--set {key}"), key.strip()
    )
    _anchor_paths(last, target)


def _anchor_paths(key: str, section: dict[str, Any]) -> None:
    """Make paths from the command line start at the working directory, not at the config."""
    value = section[key]
    if isinstance(value, dict):
        for inner in value:
            _anchor_paths(inner, value)
    elif key in ("path", "region"):
        paths = [
            os.path.abspath(os.path.expanduser(path))
            if path and isinstance(path, str) and "://" not in path
            else path
            for path in listed(value)
        ]
        section[key] = paths if isinstance(value, list) else paths[0]


def _explain(problem: Mapping[str, Any]) -> str:
    where = ".".join(key for key in problem["loc"] if isinstance(key, str))
    cause = problem.get("ctx", {}).get("error")
    if problem["type"] == "missing":
        is_key = isinstance(problem["loc"][-1], str)
        return f"{where} is required" if is_key else f"{where}: each pair needs two numbers"
    message = str(cause or problem["msg"])
    if problem["type"] == "model_type":
        message = "expected a section of keys"
    elif where.endswith("tolerance"):
        message = "must be a number from 0 (exact) to 1e-2"
    elif not isinstance(cause, ExplainedError):
        where = f"{where} = {problem['input']!r:.80}"
    return f"{where}: {message}" if where else message
