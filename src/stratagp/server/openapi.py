"""The OpenAPI description of one model's API, with its own columns."""

from typing import Any

import polars as pl

import stratagp
from stratagp.server import limits
from stratagp.server.api import Options
from stratagp.server.controls import Control

Schema = dict[str, Any]
_FORMATS = {
    "date": "An ISO date, such as 2024-01-31.",
    "datetime": "An ISO date and time, such as 2024-01-31T13:45:00.",
    "time": "A time of day, such as 13:45:00.",
    "duration": "A duration, such as 01:30:00 or PT90M.",
}
_REFUSALS = {
    "400": "The body is not JSON, or the request is for another host name.",
    "403": "The request comes from a page of another origin.",
    "413": f"The body is over {limits.MOST_JSON_BYTES:,} bytes, or has over {limits.MOST_ROWS:,} rows, "
    f"or over {limits.MOST_EXPLAINED_ROWS:,} with `explain`.",
    "422": "A cell or an option cannot be used.",
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "string"},
        "row": {"type": "integer", "description": "The bad cell's row, counting from 1."},
        "column": {"type": "string"},
    },
}


def _input_schema(control: Control) -> Schema:
    """Describe one input. It has no bounds, because a value outside the training range causes only a warning."""
    if control.kind in _FORMATS:
        schema: Schema = {"type": ["string"], "description": _FORMATS[control.kind] + " With a zone." * control.is_utc}
    elif control.is_continuous:
        unit = {"": "", "%": ", as a fraction of 1"}.get(control.unit, f" {control.unit}")
        schema = {"type": ["number"], "description": f"Usually from {control.low:g} to {control.high:g}{unit}."}
    else:
        schema = {"type": ["number" if control.takes_numbers else "string"], "examples": [*control.levels]}
    schema["type"] += ["null"] * control.can_be_unknown
    return schema


def _output_schema(column: pl.Series) -> Schema:
    kinds = {"boolean": column.dtype == pl.Boolean, "number": column.dtype.is_numeric(), "string": True}
    return {"type": next(kind for kind, matches in kinds.items() if matches)}


def _json(schema_name: str) -> Schema:
    return {"application/json": {"schema": {"$ref": f"#/components/schemas/{schema_name}"}}}


def describe_api(
    controls: list[Control], example: dict[str, Any], added: dict[str, pl.Series], has_token: bool
) -> Schema:
    """Build the description from the inputs' controls, one example row, and the columns predicted for that row."""
    inputs = {control.name: _input_schema(control) for control in controls}
    outputs = {name: _output_schema(column) for name, column in added.items()}
    request: Schema = Options.model_json_schema() | {
        "title": "Request",
        "required": ["rows"],
        "examples": [{"rows": [example]}],
    }
    rows = {"type": "array", "items": {"$ref": "#/components/schemas/Row"}, "minItems": 1, "maxItems": limits.MOST_ROWS}
    request["properties"] = {"rows": rows} | request["properties"]
    answer = {
        "rows": {"type": "array", "items": {"$ref": "#/components/schemas/PredictedRow"}},
        "warnings": {"type": "array", "items": {"type": "string"}, "description": "Present only if there are any."},
    }
    refusals = _REFUSALS | ({"401": "The token is missing or wrong."} if has_token else {})
    predict = {
        "operationId": "predict",
        "summary": "Predict rows.",
        "requestBody": {"required": True, "content": _json("Request")},
        "responses": {"200": {"description": "Each row, with its predictions.", "content": _json("Answer")}}
        | {status: {"description": text, "content": _json("Error")} for status, text in refusals.items()},
        "security": [{"token": []}] * has_token,
    }
    health = {"operationId": "health", "responses": {"200": {"description": "The server is up."}}}
    schemas = {
        "Row": {"type": "object", "properties": inputs, "required": list(inputs)},
        "PredictedRow": {
            "type": "object",
            "description": "It also repeats the row's own cells, and has the columns that the options add.",
            "properties": outputs,
            "required": list(outputs),
        },
        "Request": request,
        "Answer": {"type": "object", "properties": answer, "required": ["rows"]},
        "Error": _ERROR,
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "A stratagp model", "version": stratagp.__version__},
        "servers": [{"url": "."}],
        "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
