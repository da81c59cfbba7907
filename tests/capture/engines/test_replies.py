"""From replies to records, on those recorded from real engines and on those read in SGLang's source."""

import http.client
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import check_record, make_record
from tests.support.tools import ROOT
from tracetap_capture.builder import RecordBuilder
from tracetap_capture.engines import EngineInfo, apply_reply
from tracetap_capture.engines.table import ADAPTERS, from_fingerprint
from tracetap_capture.exchange import Exchange
from tracetap_capture.settings import Settings
from tracetap_record.fields import is_prefill_half
from tracetap_record.keys import Keys

SETTINGS = Settings(upstream="http://engine.invalid:8000")


@pytest.fixture(scope="module")
def recorded():
    builder = RecordBuilder(SETTINGS, Keys("secret"), "test", keep_all=True)

    def build(name, engine=None, ended_s=1.0):
        head, _, body = (ROOT / f"tests/wire/{name}.request.http").read_bytes().partition(b"\r\n\r\n")
        wire = io.BytesIO((ROOT / f"tests/wire/{name}.response.http").read_bytes())
        reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: wire))
        reply.begin()
        exchange = Exchange(
            arrival_order=0,
            arrived_at=1e9,
            trace_id="a" * 32,
            path=head.split()[1].decode(),
            request_body=body,
            sent_s=0.01,
            status=reply.status,
            reply_headers={key.lower(): value for key, value in reply.getheaders()},
            chunks=[reply.read()],
            chunk_times_s=[ended_s],
            ended_s=ended_s,
        )
        return check_record(builder.build(exchange, engine))

    return build


def applied(extras, engine=None, settings=SETTINGS, request=None, headers=None, **fields):
    record = make_record(model="m", **fields)
    exchange = Exchange(arrival_order=0, arrived_at=0, trace_id="a" * 32, path="/", ended_s=2)
    exchange.request_headers = exchange.reply_headers = headers or {}
    declared = settings.declared(settings.upstream)
    apply_reply(record, exchange, extras, engine, declared, request or {}, Keys("secret"))
    return check_record(record)


def phases(record):
    metrics = record.get("server_metrics") or {}
    names = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms", "ttft_ms")
    return [None if metrics.get(name) is None else (metrics[name], metrics["source"][name]) for name in names]


def test_vllms_time_to_first_token_is_the_prefill(recorded):
    record = recorded("vllm/tool_call")
    assert phases(record) == [
        (22.674, "response"),
        (1469.425, "response"),
        (5347.343, "response"),
        (1492.099, "derived"),
    ]
    assert (record["engine"]["name"], record["engine"]["version"]) == ("vllm", "0.33.0")
    assert record["server_metrics"]["cache_hit"] is None


def test_vllm_streams_carry_timings_on_the_usage_event(recorded):
    assert phases(recorded("vllm/tool_call_stream"))[1] == (473.42, "response")


def test_vllm_without_its_flag_gives_cached_tokens_and_no_timings(recorded):
    record = recorded("vllm/cached_2_repeat")
    assert phases(record) == [None] * 4
    assert record["server_metrics"]["cache_hit"] is True
    assert record["server_metrics"]["kv_cache_hit_ratio"] == pytest.approx(256 / 259, abs=1e-6)


def test_llama_cpps_queue_time_is_what_its_work_leaves_unexplained(recorded):
    record = recorded("llama.cpp/chat")
    assert phases(record)[:3] == [(549.056, "derived"), (269.548, "response"), (171.396, "response")]
    assert record["server_metrics"]["cache_hit"] is False


def test_a_queue_time_that_comes_out_negative_is_unknown(recorded):
    assert phases(recorded("llama.cpp/chat", ended_s=0.2))[0] is None


def test_a_slow_reader_does_not_lengthen_the_derived_queue_time():
    timings = {"prompt_ms": 100, "predicted_ms": 200}
    assert phases(applied({"timings": timings}, timing={"ttft_ms": 130}))[0] == (30, "derived")


def test_llama_cpps_timings_give_counts_to_a_stream_without_usage(recorded):
    usage = recorded("llama.cpp/chat_stream")["completion"]["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (37, 12, 49)
    assert usage["cached_tokens"] is not None


def test_llama_cpp_is_known_by_its_header_where_the_body_says_nothing(recorded):
    assert recorded("llama.cpp/messages")["engine"]["name"] == "llama.cpp"


def test_the_reply_outranks_what_was_discovered_earlier(recorded):
    gone = EngineInfo("vllm", "0.33.0", scheduler="priority", models={"smollm2-135m": "abc"})
    record = recorded("llama.cpp/chat", gone)
    assert record["engine"]["name"] == "llama.cpp"
    assert record["model_version"] is record["server_metrics"]["scheduler"] is None


def test_sglangs_first_token_is_the_end_of_prefill():
    meta = {"queue_time": 0.01, "first_token_latency": 1.007, "e2e_latency": 1.007}
    stamps = {"request_received_ts": 100, "forward_entry_time": 100.012, "prefill_finished_time": 100.032}
    record = applied({"meta_info": meta | stamps | {"cached_tokens": 80, "weight_version": "v7"}})
    assert phases(record) == [(10, "response"), (20, "response"), (975, "derived"), (32, "derived")]
    assert (record["engine"]["name"], record["model_version"]) == ("sglang", "v7")
    assert record["server_metrics"]["kv_cache_hit_ratio"] == 0.8
    assert phases(applied({"meta_info": meta | {"num_retractions": 1}}))[0] is None
    assert phases(applied({"meta_info": meta}, stream=False))[2:] == [None, None]
    assert phases(applied({"meta_info": meta}, stream=True))[3] == (1007, "response")


@pytest.mark.parametrize(
    ("flag", "details", "expected"),
    [
        (True, None, 0),
        (True, {"cached_tokens": 64}, 64),
        (False, {"cached_tokens": 0, "image_tokens": 9}, None),
        (None, {"cached_tokens": 0, "image_tokens": 9}, None),
        (None, {"cached_tokens": 0}, 0),
        (None, None, None),
    ],
)
def test_sglangs_cached_count_depends_on_its_flag(flag, details, expected):
    extras = {"usage": {"completion_tokens": 3, "prompt_tokens_details": details}}
    engine = EngineInfo("sglang", reports_cached=flag)
    record = applied(extras, engine, cached=(details or {}).get("cached_tokens"))
    assert record["completion"]["usage"]["cached_tokens"] == expected


def test_tensorrt_llms_server_timing_as_a_header_or_an_event():
    timing = "server_queue;dur=1.250000, server_ttft;dur=8.500000, cdn;dur=3, server_e2e;dur=24.000000"
    for record in (applied({}, headers={"server-timing": timing}), applied({"Server-Timing": timing})):
        assert phases(record) == [(1.25, "response"), (7.25, "derived"), (15.5, "derived"), (8.5, "response")]
        assert record["engine"]["name"] == "tensorrt-llm"


def test_tensorrt_llms_front_server_reports_both_workers_and_its_own_wait():
    times = {"disagg_queue": 2, "disagg_ttft": 70, "ctx_queue": 5, "ctx_ttft": 45, "ctx_e2e": 45}
    times |= {"gen_queue": 1, "gen_ttft": 15, "gen_e2e": 315, "gen_kv_transfer": 9}
    record = applied({"Server-Timing": ", ".join(f"{name};dur={ms}" for name, ms in times.items())})
    assert [ms for ms, _ in phases(record)] == [5, 40, 300, 70]
    assert record["server_metrics"].items() >= {"kv_transfer_ms": 9, "frontend_wait_ms": 2}.items()


def test_dynamos_intervals_are_not_recorded_as_queue_or_prefill():
    timing = {"prefill_wait_time_ms": 4, "prefill_time_ms": 31, "ttft_ms": 35, "total_time_ms": 47}
    worker = {"prefill_worker_id": 1, "decode_worker_id": 2**63 + 5}
    record = applied({"nvext": {"timing": timing | {"kv_hit_rate": 0.6}, "worker_id": worker}})
    assert phases(record) == [None, None, (12, "derived"), (35, "response")]
    assert record["server_metrics"]["frontend_wait_ms"] == 4
    assert "kv_cache_hit_ratio" not in record["server_metrics"]
    assert (record["engine"]["name"], record["engine"]["replica"]) == ("dynamo", str(2**63 + 5))


def test_a_router_keeps_its_name_and_is_not_a_replica():
    extras = {"system_fingerprint": "vllm-0.33.0-e17f6ed9", "metrics": METRICS}
    record = applied(extras, ADAPTERS["vllm-router"].info("0.1.9"), Settings(upstream="http://127.0.0.1:1"))
    assert (record["engine"]["name"], record["engine"]["replica"]) == ("vllm-router", None)
    assert phases(record)[1] == (2, "response")


def half(params, headers=None, reply=None, output=20, **options):
    extras = {"metrics": METRICS, "id": "chatcmpl-7", "kv_transfer_params": reply}
    completion = {"usage": {"prompt_tokens": 100, "completion_tokens": output, "cached_tokens": 99}}
    request = {"kv_transfer_params": params}
    return applied(extras, request=request, headers=headers, completion=completion, **options)


@pytest.mark.parametrize("headers", [{"x-request-id": "7"}, {}])
def test_vllms_two_halves_are_tied_and_each_keeps_only_its_own_phases(headers):
    handed_over = {"do_remote_prefill": True, "remote_request_id": "chatcmpl-7-0badc0de"}
    prefill, decode = (
        half({"do_remote_decode": True}, headers, handed_over, output=1),
        half(handed_over, headers),
    )
    assert (is_prefill_half(prefill), is_prefill_half(decode), decode["engine"]["role"]) == (
        True,
        False,
        "decode",
    )
    assert prefill["engine"]["split_id"] == decode["engine"]["split_id"]
    assert phases(prefill) == [(1, "response"), (2, "response"), None, (3, "derived")]
    assert phases(decode) == [(1, "response"), None, (3, "response"), None]
    assert [r["server_metrics"].get("kv_cache_hit_ratio") for r in (prefill, decode)] == [0.99, None]


def test_a_decode_half_keeps_a_cached_count_that_came_from_the_prefill_worker():
    passed_on = half({"do_remote_prefill": True, "remote_prefill_cached_tokens": 99})
    for record in (passed_on, half(None, {"x-prefiller-host-port": "prefill:8000"})):
        assert (record["engine"]["role"], record["completion"]["usage"]["cached_tokens"]) == ("decode", 99)


def test_a_whole_reply_cannot_pass_for_a_prefill_half():
    assert half({"do_remote_decode": True}, output=500)["engine"].keys().isdisjoint({"role", "split_id"})


def test_roles_from_the_settings_the_servers_mode_or_the_request():
    settings = Settings(upstream="http://127.0.0.1:1", role="Prefill")
    assert is_prefill_half(half(None, {"x-request-id": "7"}, output=1, settings=settings))
    one_token = {"completion": {"usage": {"completion_tokens": 1}}}
    roles = {"prefill": "context_only", "decode": "generation_only"}
    sglang = [
        applied({}, EngineInfo("sglang", role=role), request={"bootstrap_room": 5}, **one_token)
        for role in roles
    ]
    requests = [
        {"disaggregated_params": {"request_type": kind, "disagg_request_id": 9}} for kind in roles.values()
    ]
    tensorrt = [applied({}, EngineInfo("tensorrt-llm"), request=request, **one_token) for request in requests]
    for halves in (sglang, tensorrt):
        assert [record["engine"]["role"] for record in halves] == list(roles)
        assert len({record["engine"]["split_id"] for record in halves}) == 1


def test_ollamas_nanoseconds_and_its_constant_cached_count():
    extras = {
        "total_duration": 900_000_000,
        "prompt_eval_duration": 100_000_000,
        "eval_duration": 500_000_000,
    }
    record = applied(extras, cached=0)
    assert phases(record)[:3] == [(300, "derived"), (100, "response"), (500, "response")]
    assert record["completion"]["usage"]["cached_tokens"] is None


METRICS = {"queue_time_ms": 1, "time_to_first_token_ms": 2, "generation_time_ms": 3}


@pytest.mark.parametrize(
    ("extras", "engine"), [({"system_fingerprint": "tracetap-sim-1"}, None), ({}, EngineInfo("simulated"))]
)
def test_simulated_figures_never_pass_for_measured(extras, engine):
    record = applied(extras | {"metrics": METRICS}, engine)
    assert record["flags"] == ["simulated_engine"]
    assert set(record["server_metrics"]["source"].values()) == {"simulated"}


def test_the_first_choices_timings_are_not_those_of_a_request_for_several():
    assert phases(applied({"timings": {"prompt_ms": 1, "predicted_ms": 2}}, sampling={"n": 2})) == [None] * 4


def test_an_unknown_engine_keeps_its_usage_and_names_its_snapshot():
    record = applied({"model": "m-2024-08-06", "metrics": {"latency": 3}}, cached=50)
    assert (record["engine"]["name"], record["model_version"]) == (None, "m-2024-08-06")
    assert record["server_metrics"]["kv_cache_hit_ratio"] == 0.5


def test_declared_facts_stand_in_only_for_those_not_discovered():
    settings = Settings(upstream="http://127.0.0.1:1", scheduler="fcfs", model_version=2025, replica="llm-0")
    record = applied({}, settings=settings)
    assert record["server_metrics"] == {"scheduler": "fcfs", "source": {"scheduler": "declared"}}
    assert (record["model_version"], record["engine"]["replica"]) == ("2025", "llm-0")
    record = applied({}, EngineInfo("sglang", scheduler="lpm", models={"m": "abc"}), settings)
    assert record["server_metrics"] == {"scheduler": "lpm", "source": {"scheduler": "discovered"}}
    assert record["model_version"] == "abc"


@pytest.mark.parametrize(
    ("fingerprint", "version", "settings"),
    [
        ("vllm-0.33.0-e17f6ed9", "0.33.0", {}),
        ("vllm-0.11.1rc2.dev5+gabc-tp4-dp2-ep-0badc0de", "0.11.1rc2.dev5+gabc", {"tensor_parallel": 4}),
        ("vllm-0.33.0-pp2-nohash", "0.33.0", {"tensor_parallel": 1}),
    ],
)
def test_vllms_fingerprint(fingerprint, version, settings):
    engine = from_fingerprint(fingerprint)
    assert (engine.version, engine.settings) == (version, settings)


KEY_NAMES = """timings metrics meta_info sglext system_fingerprint model total_duration eval_duration
eval_count prompt_eval_duration prompt_eval_count prompt_ms predicted_ms cache_n prompt_n predicted_n
queue_time_ms time_to_first_token_ms generation_time_ms queue_time e2e_latency first_token_latency
cached_tokens nvext timing worker_id ttft_ms total_time_ms Server-Timing prefill_finished_time
request_received_ts usage kv_transfer_params"""
KEYS = st.sampled_from(KEY_NAMES.split())
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.lists(st.none())


@given(st.dictionaries(KEYS, LEAVES | st.dictionaries(KEYS, LEAVES)), st.sampled_from([None, *ADAPTERS]))
def test_any_fields_give_a_valid_record_whose_values_all_name_a_source(extras, name):
    metrics = applied(extras, name and EngineInfo(name)).get("server_metrics", {})
    json.dumps(metrics, allow_nan=False)
    assert set(metrics.get("source", ())) == metrics.keys() - {"source"}
