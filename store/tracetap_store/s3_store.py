"""Segments under an S3 prefix."""

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError
from botocore.exceptions import ConnectionError as NoConnection

from tracetap_record.errors import TracetapError
from tracetap_store.documents import encode_document
from tracetap_store.manifest import Manifest, parse_manifest
from tracetap_store.s3_client import check_credentials, endpoint_from_variables, new_client
from tracetap_store.segment import Segment, after_rewrite
from tracetap_store.segment_format import MANIFEST, SEALED, write_lines
from tracetap_store.table_files import forget_tables

MAX_CAUSE_CHARS = 200


class OldVersion(NamedTuple):
    """What a versioned bucket keeps of a segment or manifest that was overwritten or deleted."""

    name: str
    id: str


class S3Store:
    def __init__(self, location: str, endpoint: str | None = None, region: str | None = None) -> None:
        self.location = location.rstrip("/")
        self._bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix.lstrip('/')}/" if prefix else ""
        if not re.fullmatch(r"[\w.-]+", self._bucket, re.ASCII):
            raise TracetapError(f"{location} names no bucket. Write s3://BUCKET/PREFIX.")
        check_credentials(location)
        self._endpoint, self._region = endpoint or endpoint_from_variables(), region

    @cached_property
    def _client(self) -> Any:
        """Created on first use, because that can fetch credentials. If it fails, the next use tries again."""
        return new_client(self._endpoint, self._region)

    def segments(self) -> list[Segment]:
        with self._explained():
            return sorted(
                Segment(name, entry["Size"], entry.get("ETag") or str(entry["LastModified"]))
                for name, entry in self._list("list_objects_v2", "Contents")
                if name.endswith(SEALED)
            )

    def open(self, segment: Segment) -> IO[bytes]:
        return self._download(segment.name)

    def manifest(self, segment: Segment) -> Manifest | None:
        name = segment.stem + MANIFEST
        with suppress(FileNotFoundError), self._explained():
            data = self._client.get_object(**self._object(name))["Body"].read()
            return parse_manifest(data, f"{self.location}/{name}")
        return None

    def write_manifest(self, segment: Segment, manifest: Manifest) -> None:
        self.put(segment.stem + MANIFEST, io.BytesIO(encode_document(manifest)))

    def replace(self, segment: Segment, lines: Iterable[bytes]) -> None:
        forget_tables(f"{self.location}/{segment.name}")
        manifest = self.manifest(segment)
        with tempfile.TemporaryFile() as draft:
            contents = write_lines(draft, lines)
            self.put(segment.name, draft)
        if manifest:
            self.write_manifest(segment, after_rewrite(manifest, contents))

    def delete(self, segment: Segment) -> None:
        forget_tables(f"{self.location}/{segment.name}")
        for name in (
            segment.name,
            segment.stem + MANIFEST,
        ):  # One at a time: not every store has bulk delete.
            with suppress(FileNotFoundError), self._explained():
                self._client.delete_object(**self._object(name))

    def put(self, name: str, file: IO[bytes]) -> None:
        """Return only once the bucket confirms that it holds the whole file.

        It is one request, so the object appears whole or not at all, and an outage leaves no parts behind.
        """
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        with suppress(FileNotFoundError), self._explained():
            self._client.put_object(**self._object(name), Body=file)
            if self._client.head_object(**self._object(name))["ContentLength"] == size:
                return
        raise TracetapError(f"{self.location} did not keep {name}. Does the bucket exist?")

    def old_versions(self) -> list[OldVersion]:
        with self._explained():
            try:
                return [
                    OldVersion(name, entry["VersionId"])
                    for name, entry in self._list("list_object_versions", "Versions")
                    if name.endswith((SEALED, MANIFEST)) and not entry["IsLatest"]
                ]
            except ClientError as error:
                if _code(error) != "NotImplemented":  # Such a store keeps no versions.
                    raise
                return []

    def open_version(self, version: OldVersion) -> IO[bytes]:
        return self._download(version.name, VersionId=version.id)

    def delete_version(self, version: OldVersion) -> None:
        with self._explained():
            self._client.delete_object(**self._object(version.name), VersionId=version.id)

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _list(self, operation: str, field: str) -> Iterator[tuple[str, Any]]:
        for page in self._client.get_paginator(operation).paginate(Bucket=self._bucket, Prefix=self._prefix):
            yield from ((entry["Key"].removeprefix(self._prefix), entry) for entry in page.get(field, ()))

    def _download(self, name: str, **version: str) -> IO[bytes]:
        """Download to an unlinked temporary file, or a slow reader would outlast the request's timeout."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        try:
            with self._explained():
                shutil.copyfileobj(self._client.get_object(**self._object(name), **version)["Body"], copy)
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError, KeyError, RuntimeError) as error:
            # The last three come from settings or credentials that are malformed or have expired.
            if _code(error) in ("NoSuchKey", "NoSuchVersion", "404"):
                raise FileNotFoundError(self.location) from None
            raise TracetapError(
                f"Cannot use {self.location} at {self._endpoint or 'AWS'}: {_cause(error)}. "
                "Check the bucket's name and the AWS_* variables."
            ) from None


def _code(error: Exception) -> str | None:
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


def _cause(error: Exception) -> str:
    if isinstance(error, HTTPClientError | NoConnection):
        return "no answer"
    return _code(error) or str(error).partition("\n")[0][:MAX_CAUSE_CHARS].rstrip(".")
