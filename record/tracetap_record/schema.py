"""The record's JSON Schema, and the faults of a value that should be a record."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, reduce
from operator import getitem
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tracetap_record.fields import arrival_s
from tracetap_record.record import Record

_CONTENT_FORMS = ("str", "list[Part]")  # pydantic's names for the two forms of a message's content


@dataclass(frozen=True, slots=True)
class Fault:
    field: str
    problem: str
    is_warning: bool = False


@cache
def _adapter(*, documented: bool = False) -> TypeAdapter[list[Record]]:
    # pydantic takes a configuration for TypedDicts only from a type around them, hence the list.
    config = ConfigDict(strict=True, extra="allow" if documented else "forbid")
    return TypeAdapter(list[Record], config=config | ConfigDict(use_attribute_docstrings=documented))


def json_schema() -> dict[str, Any]:
    definitions = _adapter(documented=True).json_schema()["$defs"]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Record"),
        "title": "tracetap record, version 1",
        "$defs": definitions,
    }


def faults(value: Any) -> list[Fault]:
    """Every fault of one parsed JSON value. A field that this release does not know is only a warning.

    A count written as 500.0, as pandas writes one, is an integer to JSON Schema. It becomes 500 in `value`.
    """
    try:
        _adapter().validate_python([value])
        found = []
    except ValidationError as error:
        if _made_whole(value, error):
            return faults(value)
        found = list(_explain(error))
    if not any(fault.field in ("timestamp", "") for fault in found):
        try:
            arrival_s(value)
        except ValueError:
            found.append(Fault("timestamp", "no such date"))
    return found


def refusals(value: Any) -> list[str]:
    """Each field that makes the value an invalid record, with the reason."""
    return [f"{fault.field}: {fault.problem}" for fault in faults(value) if not fault.is_warning]


def first_fault(value: Any) -> str | None:
    return next(iter(refusals(value)), None)


def _made_whole(value: Any, error: ValidationError) -> bool:
    changed = False
    for item in error.errors(include_url=False):
        if item["type"] == "int_type" and isinstance(item["input"], float) and item["input"].is_integer():
            *parents, name = (step for step in item["loc"][1:] if step not in _CONTENT_FORMS)
            reduce(getitem, parents, value)[name] = int(item["input"])
            changed = True
    return changed


def _explain(error: ValidationError) -> Iterator[Fault]:
    for item in error.errors(include_url=False, include_input=True):
        steps = item["loc"][1:]
        # Report only the form that was meant.
        tried = next((step for step in steps if step in _CONTENT_FORMS), None)
        if tried == "str" and isinstance(item["input"], list):
            continue
        if tried == "list[Part]" and item["type"] == "list_type" and steps[-1] == tried:
            continue
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps if s != tried).lstrip(".")
        if item["type"] == "extra_forbidden":
            yield Fault(path, "unknown field", is_warning=True)
        elif item["type"] == "string_pattern_mismatch" and path == "timestamp":
            yield Fault(path, "should be UTC with milliseconds, like 2026-03-02T09:41:07.512Z")
        else:
            yield Fault(path, item["msg"].removeprefix("Input ").replace("Field required", "missing"))
