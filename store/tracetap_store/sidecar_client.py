"""The viewer's side of a sidecar's admin port. `live.py` describes /tail."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from tracetap_record.errors import TracetapError
from tracetap_store.integrity import DamageError
from tracetap_store.missing import MAX_NAMED_FILES, Missing

if TYPE_CHECKING:
    import httpx  # It is slow to import, and most commands read no sidecar.

HEARTBEAT_S = 5  # How often a sidecar sends a line on a quiet /tail.


class UnreachableError(TracetapError):
    """The sidecar cannot be reached now. Trying again may help."""


class Health(NamedTuple):
    missing: Missing  # since the sidecar started
    is_switched_off: bool


def is_sidecar(source: str) -> bool:
    return source.startswith(("http://", "https://"))


class SidecarClient:
    def __init__(self, address: str) -> None:
        self.address = address.rstrip("/").removesuffix("/tail")
        token = os.environ.get("TRACETAP_TAIL_TOKEN", "").strip()
        self._headers = {b"authorization": f"Bearer {token}".encode()} if token else {}

    def tail(self, **query: str | float | None) -> Iterator[dict[str, Any]]:
        """Records and status lines, until the sidecar ends the answer."""
        import httpx

        given = {name: value for name, value in query.items() if value is not None}
        url = f"{self.address}/tail"
        try:
            with (
                self._client() as client,
                client.stream("GET", url, params=given, headers=self._headers) as answer,
            ):
                self._check(answer)
                pieces: list[bytes] = []
                for data in answer.iter_bytes():  # iter_lines would also split at U+2028 inside a record.
                    *ends, rest = data.split(b"\n")
                    for end in ends:
                        yield orjson.loads(b"".join([*pieces, end]))
                        pieces.clear()
                    pieces.append(rest)
        except httpx.TransportError as error:
            cause = str(error) or type(error).__name__
            raise UnreachableError(
                f"Cannot reach {self.address} ({cause}). Is it a sidecar's --admin?"
            ) from None
        except (httpx.InvalidURL, orjson.JSONDecodeError):
            raise TracetapError(f"{self.address} is not a sidecar's admin address.") from None

    def history(self, since_s: float | None, until_s: float | None) -> Iterator[dict[str, Any]]:
        """The records that its folder holds of a period, and perhaps some more.

        If some of its segments are damaged, DamageError follows the records.
        """
        faults = []
        for item in self.tail(from_start=1, follow=0, since=since_s, until=until_s):
            if "tail" not in item:
                yield item
            elif fault := item["tail"].get("fault"):
                faults.append(fault)
            elif faults:
                raise DamageError(f"{self.address}: {' '.join(faults[:MAX_NAMED_FILES])}")
            else:  # The status line that follows the history.
                return
        raise UnreachableError(f"{self.address} stopped in the middle of its history. Try again.")

    def health(self) -> Health | None:
        """The sidecar's health figures, or None if it does not answer."""
        import httpx
        from prometheus_client.parser import text_string_to_metric_families

        try:
            with self._client() as client:
                text = client.get(f"{self.address}/metrics", timeout=3).raise_for_status().text
            samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        except (httpx.HTTPError, ValueError):
            return None
        lost, left_out, uncaptured = (
            {s.labels[label]: int(s.value) for s in samples if s.name == name and s.value}
            for name, label in (
                ("tracetap_requests_lost_total", "reason"),
                ("tracetap_requests_left_out_total", "reason"),
                ("tracetap_uncaptured_requests_total", "route"),
            )
        )
        written = sum(int(s.value) for s in samples if s.name == "tracetap_records_written_total")
        missing = Missing(lost, left_out, written=written, uncaptured=uncaptured)
        return Health(missing, any(s.name == "tracetap_capturing" and not s.value for s in samples))

    def _client(self) -> "httpx.Client":
        """An HTTP client that ignores proxy variables, which would expose the records and the token."""
        import ssl

        import httpx

        timeout = httpx.Timeout(connect=3, read=6 * HEARTBEAT_S, write=3, pool=3)
        return httpx.Client(timeout=timeout, trust_env=False, verify=ssl.create_default_context())

    def _check(self, answer: "httpx.Response") -> None:
        if answer.status_code in (401, 403, 503):
            reason = next(answer.iter_text(), "").strip()[:200]
            kind = UnreachableError if answer.status_code == 503 else TracetapError
            raise kind(f"{self.address} refused: {reason}")
        if answer.status_code != 200 or answer.headers.get("content-type") != "application/x-ndjson":
            raise TracetapError(
                f"{self.address} has no /tail (status {answer.status_code}). "
                "Give the sidecar's admin address, by default http://127.0.0.1:8801."
            )
