"""The sidecar and `doctor` as processes, before scripted, simulated and real engines."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.engine_pages import otlp_export, page_server, recorded_body, recorded_pages, vllm_span
from tests.support.processes import free_port, refusal, tracetap, wait_for
from tests.support.real_engines import ollama_server
from tests.support.servers import LLAMA_MODEL, llama_server, sidecar, simulated_engine

PHASES = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms")
TRACE = "0af7651916cd43dd8448eb211c80319c"
client = httpx.Client(timeout=200, limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))


def chat(url, text="Tell me about the sea.", path="/v1/chat/completions", headers=None, **fields):
    body = {"model": LLAMA_MODEL, "messages": [{"role": "user", "content": text}], **fields}
    return client.post(url + path, json=body, headers=headers).raise_for_status()


def at_once(count, function):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(function, range(count)))


def doctor(url, *flags, status=0):
    result = tracetap("doctor", "--upstream", url, "--json", *flags, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return {check["field"]: check for check in json.loads(result.stdout)["fields"]}


def test_200_requests_at_once_in_one_trace_get_their_own_late_spans(tmp_path):
    otlp, everyone, dice = f"127.0.0.1:{free_port()}", threading.Barrier(200), random.Random(4)
    delays_s = [5, 0, *(dice.uniform(0, 5) for _ in range(198))]

    def answer(request):
        number = request.body["seed"]
        _, trace_id, parent_id, flags = request.headers["traceparent"].split("-")
        assert (trace_id, flags) == (TRACE, "01")
        own = vllm_span(trace_id, parent_id, number, 1000 + number, 2000 + number)
        export = otlp_export(own, own, vllm_span("f" * 32, parent_id, 9999))
        everyone.wait(100)
        threading.Timer(
            delays_s[number], client.post, [f"http://{otlp}/v1/traces"], {"content": export}
        ).start()
        return recorded_body("vllm", "chat")

    pages = recorded_pages("vllm", "models", "version", "metrics") | {"/v1/chat/completions": answer}
    with page_server(pages) as url, sidecar(tmp_path, url, "--otlp-listen", otlp) as tap:
        wait_for(lambda: "tracetap_span_exports_total" in client.get(f"{tap.admin}/metrics").text)
        assert client.post(f"http://{otlp}/v1/traces", content=b"\xff garbage").status_code == 400
        unsampled = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-00"}
        at_once(200, lambda number: chat(tap.url, headers=unsampled, seed=number))
        records = tap.records(200)
        wait_for(lambda: tap.metric("tracetap_span_exports_total", result="garbage") == 1)
    got = {r["sampling"]["seed"]: [r["server_metrics"][phase] for phase in PHASES] for r in records}
    assert got == {number: [number, 1000 + number, 2000 + number] for number in range(200)}


def test_the_simulated_engine_through_spans_alone_agrees_with_its_metrics(tmp_path):
    otlp = f"127.0.0.1:{free_port()}"
    flags = ["--otlp-endpoint", f"http://{otlp}/v1/traces", "--no-reply-metrics", "--slots", 2]
    with simulated_engine(tmp_path, *flags, env={"OTEL_BSP_SCHEDULE_DELAY": "200"}) as url:
        with sidecar(tmp_path, url, "--otlp-listen", otlp) as tap:
            wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="ok"))
            at_once(8, lambda n: chat(tap.url, max_tokens=5 + n, ignore_eos=True, stream=n % 2 == 0))
            records = tap.records(8)
        page = client.get(f"{url}/metrics").text
        assert doctor(url, "--otlp-listen", otlp)["queue_delay_ms"]["source"] == "span"
        advice = doctor(url, status=3)["queue_delay_ms"]["advice"]
    assert "--no-reply-metrics" in advice
    assert "--otlp-listen" in advice
    for phase in PHASES:
        series = f"vllm:request_{phase.partition('_')[0]}_time_seconds_sum"
        total_s = next(float(line.split()[-1]) for line in page.splitlines() if line.startswith(series))
        assert sum(r["server_metrics"][phase] for r in records) == pytest.approx(1000 * total_s, abs=0.01)
    assert {r["server_metrics"]["source"]["queue_delay_ms"] for r in records} == {"span"}
    assert all("simulated_engine" in record["flags"] for record in records)
    assert any(record["server_metrics"].get("window") for record in records)


def test_run_logs_doctors_advice_once_and_a_stop_loses_no_waiting_record(tmp_path):
    pages = recorded_pages("vllm", "models", "version", "metrics")
    pages["/v1/chat/completions"] = recorded_body("vllm", "chat")
    with (
        page_server(pages) as url,
        sidecar(tmp_path, url, "--otlp-listen", f"127.0.0.1:{free_port()}") as tap,
    ):
        wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="ok") > 1)
        at_once(3, lambda _: chat(tap.url))
        assert len(tap.stop()) == 3
    assert tap.log.read_text().count("--enable-per-request-metrics") == 1


def check_one_waited_for_the_other(records):
    """With one slot, the second of two requests queues for as long as the first is served."""
    first, second = sorted(
        (record["server_metrics"] for record in records), key=lambda m: m["queue_delay_ms"]
    )
    assert second["queue_delay_ms"] > first["decode_dur_ms"] / 2
    assert second["source"]["queue_delay_ms"] == "derived"
    for record in records:
        assert sum(record["server_metrics"][phase] for phase in PHASES) <= record["timing"]["e2e_ms"] + 1


def test_real_llama_cpp_behind_an_api_key(tmp_path):
    key = {"authorization": "Bearer sesame"}
    with llama_server(tmp_path, "--api-key", "sesame", slots=1) as url:
        assert "TRACETAP_ENGINE_API_KEY" in refusal("doctor", "--upstream", url)
        with sidecar(tmp_path, url, env={"TRACETAP_ENGINE_API_KEY": "sesame"}) as tap:
            wait_for(lambda: "The engine is llama.cpp" in tap.log.read_text())
            replies = at_once(2, lambda n: chat(tap.url, headers=key, max_tokens=24, ignore_eos=True, seed=n))
            records = sorted(tap.records(2), key=lambda record: record["sampling"]["seed"])
    check_one_waited_for_the_other(records)
    for reply, record in zip(replies, records, strict=True):
        timings, metrics = reply.json()["timings"], record["server_metrics"]
        assert (metrics["prefill_dur_ms"], metrics["decode_dur_ms"]) == (
            timings["prompt_ms"],
            timings["predicted_ms"],
        )
        assert (record["engine"]["name"], record["model_version"]) == (
            "llama.cpp",
            "smollm2-135m-instruct-q8_0.gguf",
        )
    assert "sesame" not in tap.log.read_text()


def test_real_ollama(tmp_path):
    with ollama_server(tmp_path) as url:
        assert doctor(url)["decode_dur_ms"]["source"] == "response"
        digest = client.get(f"{url}/api/tags").json()["models"][0]["digest"]
        with sidecar(tmp_path, url) as tap:
            wait_for(lambda: "The engine is ollama" in tap.log.read_text())
            story, options = "Once upon a time, there was a", {"num_predict": 24, "temperature": 0}
            replies = at_once(2, lambda n: chat(tap.url, story, "/api/chat", stream=n == 0, options=options))
            generate = {"model": LLAMA_MODEL, "prompt": story, "options": {"num_predict": 4}}
            replies.append(client.post(f"{tap.url}/api/generate", json=generate))
            assert '"usage"' not in chat(tap.url, max_tokens=4, stream=True).text
            client.post(
                f"{tap.url}/v1/responses", json={"model": LLAMA_MODEL, "input": "Hi", "max_output_tokens": 4}
            )
            *native, compatible, responses = tap.records(5)
    check_one_waited_for_the_other(native[:2])
    by_trace = {record["trace_id"]: record for record in native}
    for reply in replies:
        last, record = json.loads(reply.text.splitlines()[-1]), by_trace[reply.headers["x-trace-id"]]
        assert record["server_metrics"]["prefill_dur_ms"] == pytest.approx(
            last["prompt_eval_duration"] / 1e6, abs=1e-3
        )
        assert record["server_metrics"]["decode_dur_ms"] == pytest.approx(
            last["eval_duration"] / 1e6, abs=1e-3
        )
        assert record["completion"]["usage"]["completion_tokens"] == last["eval_count"]
        assert (record["engine"]["name"], record["model_version"]) == ("ollama", digest[:12])
    assert compatible["completion"]["usage"]["prompt_tokens"] > 0
    assert compatible["server_metrics"]["prefill_dur_ms"] is None
    assert responses["completion"]["usage"]["cached_tokens"] is None


def test_doctor_sends_one_request_and_names_vllms_missing_flags():
    asked = []
    reply = json.loads(recorded_body("vllm", "tool_call")) | {"metrics": None}
    pages = recorded_pages("vllm", "models", "version")
    pages["/v1/chat/completions"] = lambda request: asked.append(request.body) or reply
    with page_server(pages) as url:
        result = tracetap("doctor", "--upstream", url, check=False)
    assert result.returncode == 3
    assert [(body["model"], body["max_tokens"]) for body in asked] == [("smollm2-135m", 4)]
    for flag in ("--enable-per-request-metrics", "--enable-prompt-tokens-details", "--disable-log-stats"):
        assert flag in result.stdout


def test_doctor_names_the_cause_of_a_failure_in_one_line():
    assert "Is the engine running?" in refusal("doctor", "--upstream", f"http://127.0.0.1:{free_port()}")
    with page_server({"/v1/chat/completions": "<html>Welcome</html>"}) as url:
        assert "Is --upstream an LLM server?" in refusal("doctor", "--upstream", url)


def test_tensorrt_llms_timings_are_asked_for_recorded_and_hidden(tmp_path):
    """The replies follow `serve/perf_metrics.py` in TensorRT-LLM's source, with its largest step list."""
    figures = {
        "Server-Timing": "server_queue;dur=1.250000, server_ttft;dur=8.500000, server_e2e;dur=24.000000",
        "X-TRTLLM-Step-Metrics": "server-step-0-forward;dur=2.100000, " * 2200,
    }
    choice = {"index": 0, "finish_reason": "stop"}
    stream = f"data: {json.dumps({'choices': [choice | {'delta': {'content': 'Hi'}}]})}\n\ndata: [DONE]\n\n"
    whole, options = json.dumps({"choices": [choice | {"message": {"content": "Hi"}}]}), []

    def answer(request):
        asked = figures if request.headers["x-trtllm-return-metrics"] == "1" else {}
        options.append(request.body.get("stream_options"))
        headers, body = {"content-type": "application/json", **asked}, whole
        if request.body.get("stream"):
            trailer = f"event: trtllm.perf_metrics\ndata: {json.dumps(asked)}\n\n" if asked else ""
            headers, body = {"content-type": "text/event-stream"}, stream + trailer
        request.send_response(200)
        for name, value in (headers | {"content-length": len(body)}).items():
            request.send_header(name, value)
        request.end_headers()
        request.wfile.write(body.encode())

    pages = {
        "/v1/models": {"data": [{"id": "m", "owned_by": "tensorrt_llm"}]},
        "/v1/chat/completions": answer,
    }
    with page_server(pages) as url, sidecar(tmp_path, url) as tap:
        wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="absent") > 1)
        replies = [chat(tap.url, stream=True), chat(tap.url)]
        own = chat(tap.url, stream=True, headers={"X-TRTLLM-return-metrics": "1"})
        records = tap.records(3)
    assert [reply.text for reply in replies] == [stream, whole]
    assert not any(name in replies[1].headers for name in figures)
    assert "trtllm.perf_metrics" in own.text
    assert options[:2] == [{"include_usage": True, "continuous_usage_stats": False}, None]
    assert [[r["server_metrics"][phase] for phase in PHASES] for r in records] == [[1.25, 7.25, 15.5]] * 3
