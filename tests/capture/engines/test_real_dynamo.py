"""Dynamo's real frontend, with its own mock worker."""

import json

import httpx
import pytest

from tests.support.processes import tracetap, wait_for
from tests.support.real_engines import dynamo_server
from tests.support.servers import LLAMA_MODEL, sidecar

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


def chat(url, **fields):
    messages = [{"role": "user", "content": "Tell me about the sea. " * 8}]
    body = {"model": LLAMA_MODEL, "messages": messages, "max_tokens": 5, "ignore_eos": True, **fields}
    return httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).raise_for_status()


@pytest.mark.parametrize("routing", ["kv", "round-robin"])
def test_timings_are_recorded_and_hidden_from_a_client_that_did_not_ask(tmp_path, routing):
    with dynamo_server(tmp_path, "--router-mode", routing) as url, sidecar(tmp_path, url) as tap:
        wait_for(lambda: tap.metric("tracetap_engine_scrapes_total", result="ok") > 1)
        stream, whole = chat(tap.url, stream=True), chat(tap.url, nvext={"agent_hints": {"osl": 5}})
        asked = chat(tap.url, nvext={"extra_fields": ["timing"]}).json()["nvext"]
        records = tap.records(3)
        doctor = json.loads(tracetap("doctor", "--upstream", url, "--json").stdout)
        worker = httpx.get(f"{url}/health").json()["instances"][0]["instance_id"]
    assert "nvext" not in stream.text + whole.text
    assert ("usage" in stream.text, whole.json()["usage"]["completion_tokens"]) == (False, 5)
    assert asked.keys() == {"timing"}
    assert records[2]["server_metrics"]["ttft_ms"] == pytest.approx(asked["timing"]["ttft_ms"], abs=1e-3)
    for record in records[:2]:
        metrics = record["server_metrics"]
        assert (record["engine"]["name"], record["engine"]["replica"]) == ("dynamo", str(worker))
        assert metrics["queue_delay_ms"] is metrics["prefill_dur_ms"] is None
        assert 0 < metrics["ttft_ms"] + metrics["decode_dur_ms"] < record["timing"]["e2e_ms"]
        assert record["completion"]["usage"]["completion_tokens"] == 5
    assert [record["server_metrics"]["cache_hit"] for record in records] == [False, True, True]
    assert (doctor["complete"], doctor["engine"]["settings"]["kv_tokens"]) == (True, 16000)
