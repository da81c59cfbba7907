"""Records for tests, and their check by a validator that shares no code with ours."""

from functools import cache

import jsonschema_rs
import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.schema import json_schema
from tracetap_record.times import format_timestamp
from tracetap_store.jsonl import read_lines

START_S = 1_772_444_467  # 2026-03-02T09:41:07Z


def make_record(order=0, at_s=None, prompt=100, output=20, cached=None, **fields):
    """A finished request without text, `at_s` seconds after START_S (by default, one a second)."""
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "cached_tokens": cached}
    return {
        "schema_version": 1,
        "request_id": f"req_{order:08}",
        "timestamp": format_timestamp(START_S + (order if at_s is None else at_s)),
        "arrival_order": order,
        "completion": {"finish_reason": "stop", "usage": usage | {"total_tokens": prompt + output}},
        **fields,
    }


@cache
def _validator():
    return jsonschema_rs.validator_for(json_schema())


def check_record(record, where=""):
    errors = [f"{error.instance_path}: {error.message}" for error in _validator().iter_errors(record)]
    assert not errors, f"{where} breaks the schema: {errors}"
    return record


def check_files(folder):
    """Check each record under a folder. Other JSON lines, such as a public trace's, are passed over."""
    for path in folder.rglob("*"):
        if not (path.name.endswith((".jsonl", ".jsonl.zst", ".open")) and path.is_file()):
            continue
        try:
            with path.open("rb") as file:
                for number, line in read_lines(file, path.name):
                    if b'"arrival_order"' in line or b'"schema_version"' in line:
                        check_record(orjson.loads(line), f"{path}:{number}")
        except TracetapError as error:
            raise AssertionError(f"{error} If that is meant, mark the test bad_records.") from None
