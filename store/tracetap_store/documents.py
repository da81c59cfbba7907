"""Small JSON files, such as cards and profiles. Each carries a version, and a newer one is refused."""

from pathlib import Path

import orjson
from pydantic import BaseModel, ValidationError

from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import replacing


class NewerDocumentError(TracetapError):
    """A later release wrote it."""


def read_document[M: BaseModel](path: Path, model: type[M], newest: int) -> M:
    return parse_document(path.read_bytes(), str(path), model, newest)


def parse_document[M: BaseModel](data: bytes, name: str, model: type[M], newest: int) -> M:
    try:
        document = orjson.loads(data.decode("utf-8-sig", "replace"))
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > newest:
            raise NewerDocumentError(
                f"{name} has version {version}; this tracetap reads {newest}. Upgrade it."
            )
        return model.model_validate(document)
    except orjson.JSONDecodeError as error:
        raise TracetapError(f"{name}, line {error.lineno}: not JSON ({error.msg}).") from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise TracetapError(
            f"{name}: {'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg']}."
        ) from None


def encode_document(document: BaseModel) -> bytes:
    return document.model_dump_json(indent=2).encode() + b"\n"


def write_document(path: Path, document: BaseModel) -> None:
    with replacing(path) as file:
        file.write(encode_document(document))
