"""`tracetap doctor`: send one small request, and record it in the same way as captured traffic."""

import secrets
import time
from dataclasses import dataclass
from typing import Any

import httpx
import orjson
from prometheus_client import CollectorRegistry

from tracetap_capture.builder import RecordBuilder
from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.adapter import TIMINGS
from tracetap_capture.engines.advice import COUNTS, FieldCheck
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.fetch import fetch, tls_context
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.settings import Settings
from tracetap_record.errors import TracetapError
from tracetap_record.fields import is_failure, lookup
from tracetap_record.keys import Keys
from tracetap_record.record import Record
from tracetap_record.values import dig

REQUEST_TIMEOUT_S = 120  # The engine may have to load its model.
FIRST_LOOK_S = 10
POLL_S = 0.02
OUTPUT_TOKENS = 4
MAX_MESSAGE_CHARS = 200


@dataclass(frozen=True)
class Checkup:
    engine: EngineInfo | None
    model: str | None
    endpoint: str
    fields: list[FieldCheck]
    note: str | None = None  # a limit of this engine

    @property
    def is_complete(self) -> bool:
        """Whether records get every timing and token count that this engine can report."""
        return not any(check.advice for check in self.fields if check.field in (*TIMINGS, *COUNTS))


def examine(settings: Settings, model: str | None = None) -> Checkup:
    listed = _first_model(settings)
    plain = settings.model_copy(update={"tokenizer": None, "content": "scrubbed"})
    builder = RecordBuilder(plain, Keys(secrets.token_hex()), "doctor", keep_all=True)
    observer = EngineObserver(settings, CollectorRegistry(), logs_advice=False)
    observer.start()
    try:
        deadline = time.monotonic() + FIRST_LOOK_S
        while not observer.has_tried_all and time.monotonic() < deadline:
            time.sleep(POLL_S)
        exchange = _ask(settings, model or listed, observer.engine)
        record = builder.build(exchange, observer.engine)
        assert isinstance(record, dict)  # With keep_all, the builder always returns a record.
        _require_success(record)
        observer.offer(record)
        while not observer.ready():
            time.sleep(POLL_S)
        fields = observer.check_fields(record)
        note = adapter_for(observer.engine).doctor_note
        return Checkup(observer.engine, model or listed, exchange.path, fields, note)
    finally:
        observer.close()


def _first_model(settings: Settings) -> str | None:
    try:
        page = fetch(f"{settings.upstream}/v1/models", settings.engine_key, settings.upstream_ca)
        name = dig(orjson.loads(page.body), "data", 0, "id")
    except OSError as error:
        raise TracetapError(f"Cannot reach {settings.upstream}: {error}. Is the engine running?") from None
    except orjson.JSONDecodeError:
        return None
    return name if isinstance(name, str) else None


def _request(model: str | None, engine: EngineInfo | None) -> tuple[str, dict[str, Any]]:
    """Send the test request.

    It is streamed, like most traffic, since some engines report less for streams.
    """
    adapter = adapter_for(engine)
    path, body = adapter.doctor_request(OUTPUT_TOKENS)
    body |= {"messages": [{"role": "user", "content": "Count to ten."}], "stream": True}
    if model:
        body["model"] = model
    if fields := adapter.asks.fields:
        body[fields.key] = {fields.list_key: fields.names}
    return path, body


def _ask(settings: Settings, model: str | None, engine: EngineInfo | None) -> Exchange:
    path, body = _request(model, engine)
    exchange = Exchange(arrival_order=0, arrived_at=0, trace_id=secrets.token_hex(16), path=path)
    exchange.request_body = orjson.dumps(body)
    headers = httpx.Headers({"content-type": "application/json", "accept-encoding": "identity"}, "utf-8")
    if header := adapter_for(engine).asks.header:
        headers[header.name] = header.value
    if key := settings.engine_key:
        headers["authorization"] = f"Bearer {key}"
    if settings.otlp_listen:
        exchange.span_id = secrets.token_hex(8)
        headers["traceparent"] = f"00-{exchange.trace_id}-{exchange.span_id}-01"
    client = httpx.Client(
        timeout=REQUEST_TIMEOUT_S, trust_env=False, verify=tls_context(settings.upstream_ca)
    )
    exchange.arrived_at, began = time.time(), time.monotonic()
    url = settings.upstream + path
    try:
        with client, client.stream("POST", url, content=exchange.request_body, headers=headers) as reply:
            exchange.status, exchange.reply_headers = reply.status_code, dict(reply.headers)
            for chunk in reply.iter_raw():
                exchange.ended_s = time.monotonic() - began
                exchange.chunks.append(chunk)
                exchange.chunk_times_s.append(exchange.ended_s)
                if exchange.ended_s > REQUEST_TIMEOUT_S:
                    raise httpx.ReadTimeout("")
    except httpx.HTTPError as error:
        raise TracetapError(
            f"The reply from {url} did not complete ({type(error).__name__}). See the engine's log."
        ) from None
    return exchange


def _require_success(record: Record) -> None:
    status = record.get("status")
    if status in (401, 403):
        raise TracetapError(f"The engine answered {status}. Set TRACETAP_ENGINE_API_KEY to one of its keys.")
    if is_failure(record):
        message = (lookup(record, "error.message") or "no message")[:MAX_MESSAGE_CHARS].strip()
        raise TracetapError(f"The engine failed a chat request ({status}: {message}). Try another --model.")
    if status != 200 or "bad_reply" in (record.get("flags") or ()):
        raise TracetapError(
            f"The answer (status {status}) is not a chat completion. Is --upstream an LLM server?"
        )
