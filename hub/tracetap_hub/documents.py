"""The hub's small JSON files. Each carries a version, and a newer one is refused."""

from pathlib import Path

import orjson
from pydantic import BaseModel, ValidationError

from tracetap_capture.errors import TracetapError
from tracetap_exporters.jsonl import replacing


def read_document[M: BaseModel](path: Path, model: type[M], newest: int) -> M:
    try:
        document = orjson.loads(path.read_text("utf-8-sig", "replace"))
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > newest:
            raise TracetapError(f"{path} has version {version}; this tracetap reads {newest}. Upgrade it.")
        return model.model_validate(document)
    except orjson.JSONDecodeError as error:
        raise TracetapError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise TracetapError(
            f"{path}: {'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg']}."
        ) from None


def write_document(path: Path, document: BaseModel) -> None:
    with replacing(path) as file:
        file.write(document.model_dump_json(indent=2).encode() + b"\n")
