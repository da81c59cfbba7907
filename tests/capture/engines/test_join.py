"""Joining spans to records, on a clock that the test moves."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import otlp_export, otlp_span, vllm_span
from tests.support.records import check_record, make_record
from tests.support.tools import ROOT
from tracetap_capture.engines import decode_spans, timings_from_spans
from tracetap_capture.recorder import join as limits
from tracetap_capture.recorder.join import SpanJoin

TRACE = "0af7651916cd43dd8448eb211c80319c"
TIMES = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms", "ttft_ms", "kv_transfer_ms")


class Rig:
    def __init__(self):
        self.now_s, self.registry = 0, CollectorRegistry()
        self.join = SpanJoin(self.registry, lambda: self.now_s)

    def send(self, *spans):
        self.join.add(decode_spans(otlp_export(*spans)))

    def outcomes(self, result):
        return self.registry.get_sample_value("tracetap_span_joins_total", {"result": result})


@pytest.fixture
def rig():
    return Rig()


def request(number, **fields):
    return make_record(number, **{"trace_id": TRACE, "span_id": f"{number + 1:016x}"} | fields)


def span_of(number, **options):
    return vllm_span(TRACE, f"{number + 1:016x}", queue_ms=number, **options)


def queue_ms(record):
    return check_record(record).get("server_metrics", {}).get("queue_delay_ms")


@pytest.mark.parametrize("name", ["otlp_traces.pb", "otlp_traces.decoded.json"])
def test_spans_recorded_from_vllm(name):
    spans = decode_spans((ROOT / "tests/wire/vllm" / name).read_bytes(), is_json=name.endswith("json"))
    record = request(
        0, trace_id="0AF76519-16CD-43DD-8448-EB211C80319C", span_id="b7ad6b7169203331", completion={}
    )
    assert timings_from_spans(record, spans)
    metrics = record["server_metrics"]
    assert [metrics[name] for name in metrics["source"]] == [0.033, 106.857, 413.992, 111.246]
    assert set(metrics["source"].values()) == {"span"}
    assert record["completion"]["usage"] == {"prompt_tokens": 37, "completion_tokens": 8, "total_tokens": 45}
    assert not timings_from_spans(request(0), spans)


@given(st.permutations([(kind, number) for kind in ("record", "span", "span") for number in range(6)]))
def test_in_any_order_and_doubled_each_span_reaches_its_own_record_once(events):
    rig, done = Rig(), []
    for kind, number in events:
        if kind == "span":
            rig.send(span_of(number), vllm_span("f" * 32, f"{number + 1:016x}", queue_ms=999))
        elif not rig.join.hold(record := request(number)):
            done.append(record)
        done += rig.join.released()
    assert sorted((record["arrival_order"], queue_ms(record)) for record in done) == [
        (n, n) for n in range(6)
    ]


def test_a_record_waits_ten_seconds_and_a_later_span_changes_nothing(rig):
    record = request(1)
    before = copy.deepcopy(record)
    assert rig.join.hold(record)
    rig.now_s = 9.9
    assert rig.join.released() == []
    rig.now_s = 10
    assert rig.join.released() == [before]
    rig.send(span_of(1))
    assert (rig.join.released(), record, rig.outcomes("no_span")) == ([], before, 1)


def test_waiting_stops_after_a_minute_without_spans_and_resumes_with_the_next(rig):
    rig.now_s = 1000  # An idle start does not count.
    assert rig.join.hold(request(0))
    rig.now_s += 59
    assert rig.join.hold(request(1))
    rig.send(otlp_span(TRACE, "1" * 16, "2" * 16, "GET /health"))
    rig.now_s += 2
    assert not rig.join.hold(request(2))
    rig.send(span_of(2))
    assert rig.join.hold(request(3))


@pytest.mark.parametrize(
    "fields",
    [
        {"server_metrics": {"queue_delay_ms": 1, "prefill_dur_ms": 2, "decode_dur_ms": 3}},
        {"completion": {"finish_reason": "abort"}},
        {"engine": {"name": "llama.cpp"}},
        {"sampling": {"n": 2}},
        {"span_id": None},
    ],
)
def test_no_waiting_for_a_span_that_is_not_needed_or_will_not_come(rig, fields):
    assert not rig.join.hold(request(0, **fields))


def test_timings_from_the_reply_outrank_the_span(rig):
    rig.send(span_of(5))
    record = request(5, server_metrics={"queue_delay_ms": 1, "source": {"queue_delay_ms": "response"}})
    assert not rig.join.hold(record)
    assert (queue_ms(record), record["server_metrics"]["prefill_dur_ms"]) == (1, 20)


def test_spans_that_disagree_give_nothing(rig):
    rig.send(span_of(1), span_of(1, prefill_ms=77, span_id="e" * 16))
    assert rig.join.hold(request(1))
    assert [queue_ms(record) for record in rig.join.drain()] == [None]


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf"), 1e300])
def test_impossible_durations_are_unknown(rig, seconds):
    rig.send(vllm_span(TRACE, f"{1:016x}", queue_ms=seconds))
    rig.join.hold(request(0))
    assert [queue_ms(record) for record in rig.join.drain()] == [None]


def sglang_tree(role, **stages):
    """40 tokens at 25 ms, not streamed: SGLang's own latencies put the first token at the very end."""
    root = {"rid": "5b1f", "gen_ai.usage.cached_tokens": 64}
    root |= {"gen_ai.latency.time_to_first_token": 1.007, "gen_ai.latency.time_in_model_decode": 0.0}
    return [
        otlp_span(TRACE, f"{1:016x}", "a" * 16, f"{role} Req 5b1f", root, end_ms=1007),
        otlp_span(TRACE, "a" * 16, "b" * 16, "Scheduler [TP 0]", {"thread_label": "Scheduler"}),
        *(
            otlp_span(TRACE, "b" * 16, f"c{number:015}", name, None, *times_ms)
            for number, (name, times_ms) in enumerate(stages.items())
        ),
    ]


PREFILL = {"prefill_waiting": (2, 12), "prefill_forward": (12, 32)}


@pytest.mark.parametrize(
    ("role", "stages", "expected"),
    [
        ("", PREFILL, [10, 20, 975, 32, None]),
        ("prefill", PREFILL | {"prefill_transfer_kv_cache": (32, 39)}, [10, 20, None, 32, 7]),
        ("decode", {"decode_waiting": (40, 43)}, [3, None, 964, None, None]),
    ],
)
@given(data=st.data())
def test_sglangs_tree_in_any_order(role, stages, expected, data):
    rig = Rig()
    assert rig.join.hold(request(0))
    for span in data.draw(st.permutations(sglang_tree(role, **stages))):
        assert rig.join.released() == []
        rig.send(span)
    (record,) = rig.join.released()
    metrics = check_record(record)["server_metrics"]
    assert [metrics.get(name) for name in TIMES] == expected
    assert (metrics["kv_cache_hit_ratio"], record.get("engine", {}).get("role", "")) == (0.64, role)
    assert {metrics["source"].get(name, "derived") for name in ("ttft_ms", "decode_dur_ms")} == {"derived"}


def test_tensorrt_llms_span_is_not_taken_for_vllms(rig):
    seconds = {"time_in_queue": 0.01, "time_to_first_token": 0.05, "e2e": 0.5}
    attributes = {f"gen_ai.latency.{name}": value for name, value in seconds.items()}
    assert rig.join.hold(request(0, engine={"name": "tensorrt-llm"}))
    rig.send(otlp_span(TRACE, f"{1:016x}", "a" * 16, "llm_request", attributes))
    (record,) = rig.join.released()
    assert [record["server_metrics"].get(name) for name in TIMES] == [10, 40, 450, 50, None]


def test_waiting_records_are_bounded_in_bytes_and_none_is_lost(rig, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_BYTES", 350_000)
    for number in range(10):
        rig.join.hold(request(number, messages=[{"role": "user", "content": "x" * 100_000}]))
    assert [record["arrival_order"] for record in rig.join.released()] == list(range(7))
    assert (len(rig.join.drain()), rig.outcomes("overflow")) == (3, 7)


def test_early_spans_are_bounded_in_number_and_age_and_a_flood_spares_those_awaited(rig, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SPANS", 10)
    rig.join.hold(request(1))
    rig.send(*map(span_of, range(1, 100)))
    assert [queue_ms(record) for record in rig.join.released()] == [1]
    assert [rig.join.hold(request(number)) for number in (2, 98)] == [True, False]
    rig.now_s += limits.SPAN_LIFE_S + 1
    rig.join.released()
    rig.join.hold(record := request(99))
    assert queue_ms(record) is None


@given(st.binary(max_size=200), st.booleans())
def test_any_bytes_are_spans_or_refused(body, is_json):
    try:
        spans = decode_spans(body, is_json=is_json)
    except ValueError:
        spans = []
    assert not timings_from_spans(request(0), spans)
