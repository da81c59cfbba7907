"""Segments under an S3 prefix."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import IO

import obstore.exceptions
import obstore.store

from tracetap_record.errors import TracetapError
from tracetap_store.documents import encode_document
from tracetap_store.manifest import Manifest, parse_manifest
from tracetap_store.segment import Segment, after_rewrite
from tracetap_store.segment_format import MANIFEST, SEALED, write_lines
from tracetap_store.table_files import forget_tables

# With none of these the library would ask the cloud's metadata address, and elsewhere wait for it in vain.
CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_METADATA_ENDPOINT",
    "AWS_SKIP_SIGNATURE",
)
MAX_CAUSE_CHARS = 200


class S3Store:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        if not any(os.environ.get(name) for name in CREDENTIAL_VARIABLES):
            raise TracetapError(
                f"No credentials for {location}. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_METADATA_ENDPOINT to use an EC2 instance's role."
            )
        bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        endpoints = (
            os.environ.get(name, "") for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        )
        self._endpoint = next(filter(None, endpoints), "")
        if self._endpoint and not re.fullmatch(r"https?://[^\s/]+(/\S*)?", self._endpoint):
            raise TracetapError("AWS_ENDPOINT_URL should be a URL, such as http://127.0.0.1:9000.")
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise TracetapError(f"{location} names no bucket. Write s3://BUCKET/PREFIX.")
        with self._explained():
            self._bucket = obstore.store.S3Store(
                bucket,
                prefix=prefix or None,
                # Writing http:// into the endpoint is consent enough.
                client_options={
                    "allow_http": self._endpoint.startswith("http://"),
                    "timeout": "300s",
                    "read_timeout": "120s",
                },
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
            )

    def segments(self) -> list[Segment]:
        with self._explained():
            found = (entry for page in self._bucket.list() for entry in page)
            return sorted(
                Segment(entry["path"], entry["size"], entry["e_tag"] or str(entry["last_modified"]))
                for entry in found
                if entry["path"].endswith(SEALED)
            )

    def open(self, segment: Segment) -> IO[bytes]:
        """A nameless local copy: a slow reader would outlast the request's timeout."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
        try:
            with self._explained():
                copy.writelines(self._bucket.get(segment.name).stream(min_chunk_size=2**20))
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    def manifest(self, segment: Segment) -> Manifest | None:
        name = segment.stem + MANIFEST
        with suppress(FileNotFoundError), self._explained():
            return parse_manifest(bytes(self._bucket.get(name).bytes()), f"{self.location}/{name}")
        return None

    def replace(self, segment: Segment, lines: Iterable[bytes]) -> None:
        forget_tables(f"{self.location}/{segment.name}")
        manifest = self.manifest(segment)
        with tempfile.TemporaryFile() as draft:
            contents = write_lines(draft, lines)
            draft.seek(0)
            self.put(segment.name, draft.read())
        if manifest:
            self.put(segment.stem + MANIFEST, encode_document(after_rewrite(manifest, contents)))

    def delete(self, segment: Segment) -> None:
        forget_tables(f"{self.location}/{segment.name}")
        for name in (segment.name, segment.stem + MANIFEST):
            with suppress(FileNotFoundError), self._explained():
                self._bucket.delete(name)

    def put(self, name: str, data: bytes) -> None:
        """Return only once the bucket confirms that it holds the object.

        One request, whose signature covers the SHA-256 of the data: the object appears whole or not at
        all, and an outage leaves no parts behind to be paid for.
        """
        with suppress(FileNotFoundError), self._explained():
            self._bucket.put(name, data, use_multipart=False)
            if self._bucket.head(name)["size"] == len(data):
                return
        raise TracetapError(f"{self.location} did not keep {name}. Does the bucket exist?")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (obstore.exceptions.BaseError, ValueError) as error:
            raise TracetapError(
                f"Cannot use {self.location} at {self._endpoint or 'AWS'}: {_cause(error)}. "
                "Check the bucket's name and the AWS_* variables."
            ) from None


def _cause(error: Exception) -> str:
    """The library's messages run over many lines, and the server's own code says the most."""
    text = str(error)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        return code[1]
    if "error sending request" in text.lower():
        return "no answer"
    return text.partition("\n")[0][:MAX_CAUSE_CHARS].rstrip(".")
