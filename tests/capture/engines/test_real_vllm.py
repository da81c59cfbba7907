"""The real vLLM, once with timings in its replies and once with spans. Each must agree with its /metrics."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import free_port, tracetap, wait_for
from tests.support.real_engines import vllm_server
from tests.support.servers import LLAMA_MODEL, sidecar

pytestmark = [pytest.mark.full, pytest.mark.timeout(1500)]

KEY = "the-engines-key"
REQUESTS = 6
HISTOGRAMS = {
    "queue_delay_ms": "vllm:request_queue_time_seconds_sum",
    "prefill_dur_ms": "vllm:request_prefill_time_seconds_sum",
    "decode_dur_ms": "vllm:request_decode_time_seconds_sum",
}


def totals(url):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=60).text)
    return {sample.name: sample.value for family in families for sample in family.samples}


def drive(tap, headers=None):
    """More requests at once than vLLM has slots, streamed and not, none of them asking for usage."""
    client = openai.OpenAI(base_url=f"{tap.url}/v1", api_key=KEY, default_headers=headers, max_retries=0)

    def ask(number):
        messages = [{"role": "user", "content": "Tell me about the sea. " * 8 + f"Part {number}."}]
        stream = number % 2 == 0
        reply = client.chat.completions.create(
            model=LLAMA_MODEL,
            messages=messages,
            max_tokens=4 + number,
            stream=stream,
            extra_body={"ignore_eos": True},
        )
        assert not stream or all(chunk.choices for chunk in reply)

    wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="ok"), "a scrape")
    with ThreadPoolExecutor(REQUESTS) as pool:
        list(pool.map(ask, range(REQUESTS)))
    return tap.records(REQUESTS)


def check_against_metrics(records, url, source):
    wait_for(lambda: totals(url)["vllm:request_queue_time_seconds_count"] == REQUESTS)
    for field, series in HISTOGRAMS.items():
        ours_ms = sum(record["server_metrics"][field] for record in records)
        assert ours_ms == pytest.approx(1000 * totals(url)[series], abs=0.01)
        assert {record["server_metrics"]["source"][field] for record in records} == {source}
    assert sorted(r["completion"]["usage"]["completion_tokens"] for r in records) == list(
        range(4, 4 + REQUESTS)
    )
    assert {(record["engine"]["name"], record["engine"]["version"]) for record in records} == {
        ("vllm", "0.33.0")
    }
    longest_wait = max(record["server_metrics"]["queue_delay_ms"] for record in records)
    assert longest_wait > min(record["server_metrics"]["decode_dur_ms"] for record in records)


def engine_settings(tap):
    tap.stop()
    return json.loads(max(tap.out.rglob("*.manifest.json")).read_text())["engine"]["settings"]


def test_timings_from_replies_with_an_api_key_that_the_sidecar_lacks(tmp_path):
    flags = ["--enable-per-request-metrics", "--enable-prompt-tokens-details", "--api-key", KEY]
    with vllm_server(tmp_path, *flags) as url, sidecar(tmp_path, url) as tap:
        records = drive(tap)
        check_against_metrics(records, url, "response")
        cached = sum(record["completion"]["usage"]["cached_tokens"] for record in records)
        assert cached == totals(url)["vllm:prompt_tokens_cached_total"] > 0
        assert any(record["server_metrics"].get("window") for record in records)
        assert engine_settings(tap) == {"prefix_cache": True, "block_size": 32, "kv_tokens": 23296}

        doctor = tracetap("doctor", "--upstream", url, "--json", env={"TRACETAP_ENGINE_API_KEY": KEY})
        assert json.loads(doctor.stdout)["complete"]


def test_timings_from_spans_of_one_shared_trace(tmp_path):
    otlp = f"127.0.0.1:{free_port()}"
    flags = ["--otlp-traces-endpoint", f"http://{otlp}/v1/traces"]
    env = {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf", "VLLM_SERVER_DEV_MODE": "1"}
    with vllm_server(tmp_path, *flags, env=env) as url:
        httpx.get(f"{url}/server_info", timeout=300)  # Its first answer is slow.
        with sidecar(tmp_path, url, "--otlp-listen", otlp) as tap:
            unsampled = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00"
            records = drive(tap, {"traceparent": unsampled})
            check_against_metrics(records, url, "span")
            assert {record["trace_id"] for record in records} == {"0af7651916cd43dd8448eb211c80319c"}
            assert {record["server_metrics"]["scheduler"] for record in records} == {"fcfs"}
            assert engine_settings(tap).items() >= {"slots": 2, "tensor_parallel": 1}.items()

        doctor = tracetap("doctor", "--upstream", url, "--otlp-listen", otlp, check=False)
        assert doctor.returncode == 3
        assert "--enable-prompt-tokens-details" in doctor.stdout
        assert "--enable-per-request-metrics" not in doctor.stdout
