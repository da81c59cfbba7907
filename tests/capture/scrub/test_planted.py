"""Values planted wherever a request or a reply can hold one come out of no part of a real sidecar."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import httpx
import pytest
import zstandard

from tests.support.processes import TRACETAP, refusal, running, wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import CHAT, DONE, STOP, USAGE, event, reply, stream, wire_engine

EMAIL, CARD, PHONE = "zofia.plantwell@example.com", "4539578763621486", "13917364528"
KEY, PASSWORD, TERM = "sk-" + "Qz7Lp2Vx9Kd4Rm8Tn3Wb6Yc1", "quietharbor83", "Bluefalcon"
SHAPELESS = "wordsnorulecouldknow"  # Only where nothing may be stored at all.
PLANTED = ("plantwell", CARD, PHONE, KEY[3:], PASSWORD, TERM, "778899", SHAPELESS)
PLAIN = "Ordinary words"
TEXT = f"{PLAIN}: {EMAIL}, {CARD}, 电话{PHONE}, {KEY}, my password is {PASSWORD}, {TERM}, EMP-778899"
ARGUMENTS = json.dumps({"note": TEXT, "phone": int(PHONE), "deep": json.dumps({"password": PASSWORD})})
SCHEMA = {"type": "object", "properties": {"to": {"description": TEXT, "enum": [EMAIL]}}}
METADATA = {"user_id": SHAPELESS, "nested": [{"deeper": {SHAPELESS: TEXT}}]}
HEADERS = dict.fromkeys(
    ["x-api-key", "x-session-id", "x-scenario", "x-forwarded-for", "user-agent", "referer", "tracestate"],
    f"{SHAPELESS}/{EMAIL}",
) | {"authorization": f"Bearer {SHAPELESS}", "cookie": f"id={SHAPELESS}", "baggage": f"user={EMAIL}"}
QUERY = f"?token={SHAPELESS}&email={quote(EMAIL)}"


def data(payload):
    return b"data: %b\n\n" % json.dumps(payload).encode()


def pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def delta(**fields):
    return data({"choices": [{"index": 0, "delta": fields}]})


def exchanges():
    """A path, a request's body, and the engine's reply."""
    call = {"id": "c1", "type": "function", "function": {"name": "send", "arguments": ARGUMENTS}}
    image = {"type": "image_url", "image_url": {"url": f"https://example.com/{SHAPELESS}.png"}}
    chat = {
        "model": f"tuned-for-{EMAIL}",
        "user": SHAPELESS,
        "metadata": METADATA,
        "cache_salt": SHAPELESS,
        "stop": [TEXT],
        "tools": [
            {"type": "function", "function": {"name": "send", "description": TEXT, "parameters": SCHEMA}}
        ],
        "messages": [
            {"role": "system", "content": TEXT, "name": EMAIL},
            {"role": "user", "content": [{"type": "text", "text": TEXT}, image]},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c1", "content": ARGUMENTS},
        ],
    }
    split = [delta(reasoning_content=piece) for piece in pieces(TEXT)] + [
        event(piece) for piece in pieces(TEXT)
    ]
    split += [delta(tool_calls=[{"index": 0, "id": "c2", "function": {"name": "send"}}])]
    split += [
        delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]) for piece in pieces(ARGUMENTS)
    ]
    yield CHAT, chat | {"stream": True}, stream(*split, STOP, USAGE, DONE)

    echo = {"error": {"message": f"Cannot use {PASSWORD} or key {SHAPELESS} in {json.dumps(TEXT)}"}}
    yield CHAT, chat, reply(json.dumps(echo).encode(), "400 Bad Request")
    yield CHAT, chat | {"stream": True}, stream(event("Well"), data(echo))
    yield CHAT, chat, reply(f"<h1>{TEXT}</h1>".encode(), "502 Bad Gateway", f"X-Echo: {SHAPELESS}\r\n")
    yield CHAT, f'{{"messages": [{SHAPELESS} {TEXT}', reply(TEXT.encode(), "400 Bad Request")

    use = {"type": "tool_use", "id": "t1", "name": "send", "input": json.loads(ARGUMENTS)}
    turns = [{"role": "user", "content": TEXT}, {"role": "assistant", "content": [use]}]
    tools = [{"name": "send", "input_schema": SCHEMA}]
    answer = {"type": "message", "content": [{"type": "text", "text": TEXT}, use], "stop_reason": "tool_use"}
    asked = {
        "system": TEXT,
        "messages": turns,
        "tools": tools,
        "stop_sequences": [TEXT],
        "metadata": METADATA,
    }
    yield "/v1/messages", asked, reply(json.dumps(answer).encode())

    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": TEXT}]}]
    asked = {"instructions": TEXT, "input": TEXT, "metadata": METADATA}
    yield "/v1/responses", asked, reply(json.dumps({"status": "completed", "output": output}).encode())
    completion = {"choices": [{"index": 0, "text": TEXT, "finish_reason": "stop"}]}
    yield "/v1/completions", {"prompt": TEXT, "suffix": TEXT}, reply(json.dumps(completion).encode())
    yield "/v1/embeddings", {"input": [TEXT, TEXT]}, reply(b'{"data": []}')


@contextmanager
def collector():
    """An OTLP endpoint's URL, and the bodies that it gets."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def send(tap, engine, path, body, answer):
    call = engine.expect(answer)
    content = body if isinstance(body, str) else json.dumps(body)
    headers = HEADERS | {"x-trace-id": call.trace_id}
    httpx.post(tap.url + path + QUERY, content=content, headers=headers, timeout=60)
    assert b"plantwell" in call.body  # The traffic itself is not scrubbed.
    return call.trace_id


def unpacked(path):
    return zstandard.open(path).read() if path.suffix == ".zst" else path.read_bytes()


@pytest.mark.parametrize("content", ["scrubbed", "none"])
def test_no_planted_value_comes_out(tmp_path, content):
    (config := tmp_path / "tracetap.yaml").write_text(
        f"content: {content}\notlp_text: true\nscrub_terms: [{TERM}]\nscrub_patterns: {{staff: 'EMP-\\d+'}}"
    )
    home, tail_log = tmp_path / "sidecar", tmp_path / "tail.log"
    (home / "tmp").mkdir(parents=True)
    with wire_engine() as engine, collector() as (endpoint, spans):
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "TMPDIR": str(home / "tmp"),
            "XDG_STATE_HOME": str(home),
        }
        with sidecar(home, engine.url, "--config", config, env=env) as tap:
            sent = [send(tap, engine, *exchange) for exchange in exchanges()]
            with running([*TRACETAP, "tail", tap.admin, "--json", "--from-start"], tail_log):
                wait_for(lambda: all(trace_id in tail_log.read_text() for trace_id in sent), "the tail")
            metrics = httpx.get(f"{tap.admin}/metrics").content
            records = tap.stop()

    assert [record["trace_id"] for record in records] == sent
    assert not any("scrub_failed" in record["flags"] for record in records)
    assert all(bytes.fromhex(trace_id) in b"".join(spans) for trace_id in sent)
    outputs = {path.name: unpacked(path) for path in home.rglob("*") if path.is_file()}
    outputs |= {"metrics": metrics, "spans": b"".join(spans), "tail": tail_log.read_bytes()}
    banned = PLANTED if content == "scrubbed" else (*PLANTED, PLAIN)
    leaks = [
        (name, v) for name, found in outputs.items() for v in banned if v.lower().encode() in found.lower()
    ]
    assert leaks == []
    if content == "scrubbed":  # The search did look where the text is.
        assert sum(PLAIN.encode() in found for found in outputs.values()) == 3  # The segment, spans and tail.
        arguments = json.loads(records[0]["completion"]["tool_calls"][0]["function"]["arguments"])
        assert (
            arguments["note"] == records[0]["completion"]["content"] == records[0]["messages"][0]["content"]
        )


def test_a_bad_pattern_stops_the_start_and_is_named(tmp_path):
    (config := tmp_path / "tracetap.yaml").write_text("scrub_patterns: {staff: 'EMP-(\\d+'}")
    addresses = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
    with wire_engine() as engine:
        complaint = refusal(
            "run", "--upstream", engine.url, *addresses, "--out", tmp_path, "--config", config
        )
    assert "Bad pattern 'staff' in scrub_patterns: missing )" in complaint
