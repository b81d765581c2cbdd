"""Build a JSON Schema of the config, for editors."""

from typing import Any

from pipeline.config.estimate import KERNEL_NAMES, RULE_NAMES, TRANSFORM_NAMES
from pipeline.config.schema import Config


def _as_written(schema: Any) -> Any:
    """Widen pydantic's schema to allow empty keys, and a list of one without its brackets."""
    if isinstance(schema, list):
        return list(map(_as_written, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: _as_written(value) for key, value in schema.items() if key != "title"}
    if "properties" in schema:
        required = schema.get("required", ())
        schema["additionalProperties"] = False
        schema["properties"] = {
            key: entry if key in required else {"anyOf": [entry, {"type": "null"}]}
            for key, entry in schema["properties"].items()
        }
    return {"anyOf": [schema, schema["items"]]} if schema.get("items") else schema


def json_schema() -> dict[str, Any]:
    schema: dict[str, Any] = _as_written(Config.model_json_schema())
    estimate = schema["$defs"]["Estimate"]["properties"]
    estimate["kernel"] = {"enum": [*KERNEL_NAMES, None], "default": "gaussian"}
    estimate["bandwidth"]["examples"] = [*RULE_NAMES, "50km"]
    estimate["transform"]["examples"] = list(TRANSFORM_NAMES)
    for key in ("support", "wrap"):
        estimate[key]["anyOf"].append({"type": "array", "items": {"type": ["array", "null"]}})
    estimate["adaptive"]["anyOf"].append({"type": "boolean"})
    for switch in ("grid", "score", "sample"):
        schema["properties"][switch]["anyOf"].append({"type": "boolean"})
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "A kde-pipeline job"} | schema
