import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client import CollectorRegistry

from tests.support.accounts import ask, at_rest
from tests.support.processes import free_port, running, wait_for
from tests.support.records import make_record
from tests.support.servers import sidecar, simulated_engine
from tests.support.tools import ROOT, program
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.otlp import OtlpExporter
from tracetap_record.errors import TracetapError

EXAMPLE = json.loads((ROOT / "docs/examples/record-full-example.json").read_text())
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        self.server.exports.append((self.headers, export))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.exports = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def spans_of(collector):
    resources = [resource for _, export in collector.exports for resource in export.resource_spans]
    return {
        span.name: span for resource in resources for scope in resource.scope_spans for span in scope.spans
    }


def attributes_of(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def export(collector, *records, with_text=False):
    exporter = OtlpExporter("test", CollectorRegistry(), RecorderSettings(otlp_text=with_text))
    for record in records:
        exporter.export(record, b"")
    exporter.close()
    return spans_of(collector)


def test_a_request_is_a_span_with_its_phases_as_children(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "chat-tap")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    spans = export(collector, EXAMPLE)
    request = spans.pop("chat llama-3.1-8b-instruct")
    assert (request.trace_id.hex(), request.span_id.hex()) == (EXAMPLE["trace_id"], EXAMPLE["span_id"])
    assert request.start_time_unix_nano == 1_772_444_467_512_000_000
    assert {span.parent_span_id for span in spans.values()} == {request.span_id}
    start = request.start_time_unix_nano
    times_ms = {
        n: [(t - start) / 1e6 for t in (s.start_time_unix_nano, s.end_time_unix_nano)]
        for n, s in spans.items()
    }
    assert times_ms == {"queue": [5.2, 17.3], "prefill": [17.3, 47.9], "decode": [47.9, 300.7]}
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "vllm",
        "gen_ai.request.max_tokens": 256,
        "gen_ai.usage.input_tokens": 160,
        "gen_ai.usage.output_tokens": 24,
        "gen_ai.usage.cache_read.input_tokens": 128,
    }
    assert expected.items() <= attributes_of(request).items()
    ((headers, sent),) = collector.exports
    assert headers["x-team"] == "blue"
    assert attributes_of(sent.resource_spans[0].resource)["service.name"] == "chat-tap"
    assert "invoice" not in str(sent)


def test_unknown_phases_make_no_spans_and_a_failure_is_marked(collector):
    fields = {"endpoint": "/v1/embeddings", "error": {"kind": "engine_broke", "message": "quoted text"}}
    (span,) = export(collector, make_record(sampling={"seed": 2**63}, **fields)).values()
    assert (span.name, span.status.code) == ("embeddings", span.status.STATUS_CODE_ERROR)
    assert attributes_of(span)["error.type"] == "engine_broke"
    assert "quoted text" not in str(span)


def test_text_is_sent_on_request_and_the_latest_messages_first(collector):
    long = EXAMPLE | {"messages": [{"role": "system", "content": "x" * 100_000}, *EXAMPLE["messages"]]}
    attributes = attributes_of(export(collector, long, with_text=True)["chat llama-3.1-8b-instruct"])
    text = {"type": "text", "content": "Send the invoice to <EMAIL_3fa2c19b>."}
    assert json.loads(attributes["gen_ai.input.messages"]) == [{"role": "user", "parts": [text]}]
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["name"] == "send_invoice"


def test_grpc_is_refused_with_the_cure(collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(TracetapError, match="http/protobuf"):
        export(collector)


def test_spans_join_the_clients_trace_and_a_dead_collector_costs_only_spans(tmp_path, collector):
    env = {"OTEL_BSP_SCHEDULE_DELAY": "50", "OTEL_EXPORTER_OTLP_TIMEOUT": "1"}
    env |= {"OTEL_BSP_MAX_QUEUE_SIZE": "8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "8"}
    with simulated_engine(tmp_path, "--speed", 1000) as engine, sidecar(tmp_path, engine, env=env) as tap:
        ask(tap, headers=TRACEPARENT | {"x-trace-id": "a" * 32}, stream=True)
        wait_for(lambda: tap.metric("tracetap_otlp_spans_total", result="sent") == 4)
        spans = spans_of(collector)
        assert {span.trace_id.hex() for span in spans.values()} == {TRACE}
        assert spans["chat m"].parent_span_id.hex() == PARENT
        collector.shutdown()  # It still listens, and never answers.
        for _ in range(20):
            ask(tap)
        assert at_rest(tap, 21)["written"] == 21
        wait_for(lambda: tap.metric("tracetap_otlp_spans_total") == 4 * 21, "each span to be counted")
        assert tap.metric("tracetap_otlp_spans_total", result="sent") == 4
        assert len(tap.stop()) == 21


def show_in_phoenix(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(folder)}
    env |= {"PHOENIX_TELEMETRY_ENABLED": "false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false"}
    command = [program("phoenix", "phoenix"), "serve"]
    with running(command, folder / "phoenix.log", f"{url}/healthz", env, timeout=400):
        otlp = {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        flags = ["--otlp-listen", f"127.0.0.1:{free_port()}"]  # With it, a span id goes upstream.
        with simulated_engine(folder) as engine, sidecar(folder, engine, *flags, env=otlp) as tap:
            ask(tap, "Write to ann@example.org.", headers=TRACEPARENT, stream=True)
            (record,) = tap.stop()

        def spans():
            found = httpx.get(f"{url}/v1/projects/default/spans", timeout=60).json().get("data", [])
            return len(found) == 4 and {span["name"]: span for span in found}

        return record, wait_for(spans, "four spans in Phoenix")


@pytest.mark.full
@pytest.mark.timeout(600)
def test_phoenix_shows_the_spans(tmp_path):
    program("phoenix", "phoenix")
    # Phoenix opens its gRPC port on every interface, so it gets a network of its own.
    code = (
        "import json, pathlib, sys; from tests.exporters.test_otlp import show_in_phoenix; "
        "print(json.dumps(show_in_phoenix(pathlib.Path(sys.argv[1]))))"
    )
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    record, spans = json.loads(
        subprocess.check_output([*isolated, sys.executable, "-c", code, tmp_path], cwd=ROOT)
    )
    request = spans.pop("chat m")
    assert request["context"] == {"trace_id": TRACE, "span_id": record["span_id"]}
    assert request["parent_id"] == PARENT
    assert request["span_kind"] == "LLM"  # Phoenix understood the GenAI attributes.
    assert (
        request["attributes"]["gen_ai.usage.input_tokens"] == record["completion"]["usage"]["prompt_tokens"]
    )
    assert {name: span["parent_id"] for name, span in spans.items()} == dict.fromkeys(
        ["queue", "prefill", "decode"], record["span_id"]
    )
    assert "Write to" not in str(request)
