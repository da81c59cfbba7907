"""The real SGLang on a CPU, with timings from its spans."""

import json

import httpx
import pytest

from tests.support.processes import free_port, wait_for
from tests.support.real_engines import sglang_server
from tests.support.servers import LLAMA_MODEL, sidecar

pytestmark = [pytest.mark.full, pytest.mark.timeout(1500)]


def check_records(folder, url, otlp):
    messages = [{"role": "user", "content": "Tell me about the sea. " * 4}]
    body = {"model": LLAMA_MODEL, "messages": messages, "max_tokens": 12, "ignore_eos": True}
    with sidecar(folder, url, "--otlp-listen", otlp) as tap:
        wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="ok") > 1)
        for fields in ({}, {"stream": True}, {"return_meta_info": True}):
            httpx.post(f"{tap.url}/v1/chat/completions", json=body | fields, timeout=300).raise_for_status()
        records = tap.records(3)
        tap.stop()
    whole, streamed, with_meta_info = metrics = [record["server_metrics"] for record in records]
    assert [m["source"]["prefill_dur_ms"] for m in metrics] == ["span", "span", "response"]
    for figures, record in zip(metrics, records, strict=True):
        assert figures["queue_delay_ms"] + figures["prefill_dur_ms"] <= figures["ttft_ms"]
        assert figures["ttft_ms"] + figures["decode_dur_ms"] <= record["timing"]["e2e_ms"]
        assert figures["decode_dur_ms"] > 11  # 11 steps of a model on a CPU, however it was delivered
    assert streamed["ttft_ms"] <= records[1]["timing"]["ttft_ms"]
    assert (whole["cache_hit"], streamed["cache_hit"], with_meta_info["cache_hit"]) == (False, True, True)
    assert whole["window"]["requests"] >= 1
    settings = json.loads(max(tap.out.rglob("*.manifest.json")).read_text())["engine"]["settings"]
    assert (settings["kv_tokens"], settings["slots"] > 0) == (4096, True)


def test_whole_and_streamed_replies_get_their_true_first_token_time(tmp_path):
    otlp = f"127.0.0.1:{free_port()}"
    flags = ["--enable-metrics", "--enable-cache-report", "--enable-trace"]
    with sglang_server(tmp_path, *flags, "--otlp-traces-endpoint", f"http://{otlp}/v1/traces") as url:
        check_records(tmp_path, url, otlp)
