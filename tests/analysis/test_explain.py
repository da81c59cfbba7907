"""`tracetap explain`: on troubles provoked through a real sidecar, and on records made for each rule."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import refusal, tracetap, wait_for
from tests.support.records import START_S, make_record
from tests.support.s3 import s3_server
from tests.support.segments import write_segment
from tests.support.servers import sidecar, simulated_engine
from tracetap_analysis.explain.case import case_of, gather
from tracetap_analysis.explain.evidence import load_nearby
from tracetap_analysis.explain.search import HINT_MARGIN_S, around
from tracetap_analysis.explain.senders import Senders
from tracetap_analysis.explain.summary import summarise
from tracetap_record.errors import TracetapError
from tracetap_record.row import Row
from tracetap_record.selection import Selection
from tracetap_record.times import Clock
from tracetap_store.jsonl import write_records
from tracetap_store.reader import open_requests
from tracetap_store.table import MemoryTable

# A connection that has read quickly keeps a large receive buffer, so none is used twice.
client = httpx.Client(timeout=200, limits=httpx.Limits(max_keepalive_connections=0))


def ask(tap, *texts, max_tokens=4):
    """Send a conversation, and return its trace id and the answer."""
    roles = ("user", "assistant")
    messages = [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]
    body = {"model": "m", "messages": messages, "max_tokens": max_tokens, "ignore_eos": True}
    reply = client.post(f"{tap.url}/v1/chat/completions", json=body).raise_for_status()
    return reply.headers["x-trace-id"], reply.json()["choices"][0]["message"]["content"]


def explained(tap, trace_id, source=None):
    wait_for(lambda: any(record["trace_id"] == trace_id for record in tap.records()))
    return json.loads(tracetap("explain", trace_id, source or tap.out, "--json").stdout)


@pytest.fixture(scope="module")
def tap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    with simulated_engine(folder, "--slots", 1) as url, sidecar(folder, url) as tap:
        tap.engine = url
        for number in range(6):
            ask(tap, f"Tell me about the number {number}, please.")
        yield tap


def test_a_provoked_backlog(tap):
    with ThreadPoolExecutor() as pool:
        ahead = pool.submit(ask, tap, "Write a very long story.", max_tokens=400)
        wait_for(
            lambda: (
                'running{engine="0",model_name="tracetap-sim"} 1' in client.get(f"{tap.engine}/metrics").text
            )
        )
        trace_id, _ = ask(tap, "Tell me about the number 7, please.")
    explained(tap, ahead.result()[0])
    summary = explained(tap, trace_id, tap.admin)
    assert summary["cause"]["kind"] == "backlog"
    assert "behind 1 request" in summary["cause"]["sentence"]
    assert summary["timeline"][0]["ms"] > 10 * summary["timeline"][0]["usual_ms"]


def test_a_provoked_cache_miss(tap):
    turns = [" ".join(f"word{chr(97 + n % 26)}{chr(97 + n // 26 % 26)}" for n in range(30_000))]
    turns += [ask(tap, *turns)[1], "And then?"]
    hit, answer = ask(tap, *turns)
    client.post(f"{tap.engine}/reset_prefix_cache").raise_for_status()
    miss, _ = ask(tap, *turns, answer, "And after that?")
    summary = explained(tap, miss)
    assert summary["cause"]["kind"] == "cache_miss"
    assert "no longer held the previous turn" in summary["cause"]["sentence"]
    assert (summary["cached_tokens"], summary["previous_turn"]["trace_id"]) == (0, hit)
    assert summary["previous_turn"]["shared_tokens"] == pytest.approx(30_000, rel=0.02)


def test_a_provoked_slow_client(tmp_path):
    """The reply must outgrow the kernel's buffers, or the sidecar never waits: hence the long name."""
    trace_id = uuid.uuid4().hex
    body = {"model": "m" * 2000, "prompt": "Go on.", "max_tokens": 6000, "ignore_eos": True, "stream": True}
    with simulated_engine(tmp_path, "--speed", 1e5) as url, sidecar(tmp_path, url) as tap:
        began = time.monotonic()
        client.post(f"{tap.url}/v1/completions", json=body).raise_for_status()
        prompt_reader_s = time.monotonic() - began
        headers = {"x-trace-id": trace_id}
        with client.stream("POST", f"{tap.url}/v1/completions", json=body, headers=headers) as reply:
            time.sleep(1 + 2 * prompt_reader_s)  # This is the provocation, scaled to the machine's speed.
            reply.read()
        assert explained(tap, trace_id)["cause"]["kind"] == "slow_client"


def timed(number, at_s, queue=2, prefill=None, decode=None, prompt=500, output=51, outside=3, **fields):
    """On an idle engine a prompt token takes 0.1 ms and an output token 10."""
    prefill = (prompt - (fields.get("cached") or 0)) / 10 if prefill is None else prefill
    decode = 10 * (output - 1) if decode is None else decode
    metrics = {
        "queue_delay_ms": queue,
        "prefill_dur_ms": prefill,
        "decode_dur_ms": decode,
        "ttft_ms": queue + prefill,
    }
    defaults = {
        "trace_id": f"{number + 1:x}e".ljust(32, "0"),
        "model": "m",
        "instance": "llm-0-aaaaaa",
        "engine": {"replica": "llm-0"},
        "timing": {"e2e_ms": queue + prefill + decode + outside},
        "server_metrics": metrics,
    }
    return make_record(number, at_s, prompt, output, **defaults | fields)


USUAL = [timed(number, number) for number in range(1, 21)]
WANTED = timed(0, 0)["trace_id"]
ELSEWHERE = {"instance": "llm-1-bbbbbb", "engine": {"replica": "llm-1"}}


def summary_of(tmp_path, *records, wanted=WANTED):
    write_records(tmp_path / "records.jsonl", records)
    return summarise(gather(wanted, open_requests([tmp_path / "records.jsonl", tmp_path])))


def turn(number, at_s, opening, **fields):
    prefix = {"scheme": "v1", "unit": "token", "block_size": 64, "length": 8000}
    prefix["hashes"] = [f"{opening:08x}{block:08x}" for block in range(125)]
    return timed(number, at_s, prompt=8000, cached=0, session_id="5e55" * 4, prefix=prefix, **fields)


@pytest.mark.parametrize(
    ("records", "kind", "words"),
    [
        ([timed(0, 100)], "not_slow", "not slow"),
        ([timed(0, 100, queue=900), timed(30, 99.9, prompt=9000)], "backlog", "1 long prefill"),
        ([timed(0, 100, decode=1500), timed(30, 100.2, prompt=9000)], "long_prefills", "usually 500 ms"),
        (
            [timed(0, 100, decode=1500), timed(30, 100.2, prompt=9000, **ELSEWHERE)],
            "unknown",
            "no other load",
        ),
        ([timed(0, 100, decode=1500), timed(30, 99.9)], "busy_engine", "beside 1 other request."),
        ([turn(0, 100, 1), turn(30, 50, 1, **ELSEWHERE)], "cache_miss", "another replica (llm-1)"),
        ([turn(0, 100, 1), turn(30, 50, 2)], "cache_miss", "opens differently"),
        ([turn(0, 100, 1), turn(30, 200, 1)], "long_prompt", "8,000 tokens, against a median of 500"),
        ([timed(0, 100, output=900)], "long_answer", "900 tokens"),
        ([timed(0, 100, outside=2000)], "outside_engine", "cannot tell whether"),
        ([timed(0, 100, timing={"ttft_ms": 2050, "e2e_ms": 2550})], "outside_engine", "cannot tell whether"),
        ([timed(0, 100, timing={"ttft_ms": 54, "e2e_ms": 2554})], "slow_client", "2.0 s longer"),
        ([timed(0, 100, queue=900, server_metrics=None)], "unknown", "tracetap doctor"),
        ([timed(0, 100, server_metrics=None, status=502, error={"kind": "engine_broke"})], "error", "502"),
        ([timed(0, 100, server_metrics=None, completion={"finish_reason": "abort"})], "abort", "given up"),
    ],
)
def test_causes(tmp_path, records, kind, words):
    cause = summary_of(tmp_path, *USUAL, *records)["cause"]
    assert cause["kind"] == kind
    assert words in cause["sentence"]


@pytest.mark.bad_records
def test_edited_records_are_read_or_their_fault_is_named(tmp_path):
    assert summary_of(tmp_path, *USUAL, timed(0, 100, prompt=500.0))["prompt_tokens"] == 500
    with pytest.raises(TracetapError, match=r"line 21: timing\.e2e_ms"):
        summary_of(tmp_path, *USUAL, timed(0, 100, timing={"e2e_ms": "slow"}))
    with pytest.raises(TracetapError, match="line 2: status"):
        summary_of(tmp_path, timed(0, 100), timed(30, 99, status="200"))


def test_alone_a_request_has_no_usual_and_gets_no_guess(tmp_path):
    summary = summary_of(tmp_path, timed(0, 0, decode=9000))
    assert [phase["usual_ms"] for phase in summary["timeline"]] == [None] * 4
    assert "too few other requests" in summary["cause"]["sentence"]


def test_the_usual_is_for_its_size_and_ignores_the_burst_that_it_was_in(tmp_path):
    large = [timed(number, number, prompt=8000, prefill=2000) for number in range(30, 34)]
    burst = [timed(number, 100, queue=5000) for number in range(40, 140)]
    summary = summary_of(tmp_path, *USUAL, *large, *burst, timed(0, 101, queue=4000, prompt=8000, output=11))
    assert [phase["usual_ms"] for phase in summary["timeline"]] == [2, 2000, 100, 3]
    assert summary["load"]["in_flight"] == 100


def of_team(team, *args, **fields):
    return timed(*args, labels={"team": team}, **fields)


def test_a_backlog_names_whose_work_was_ahead_against_its_usual_share(tmp_path):
    """The one long prefill is an innocent team's. The burst must not count towards what is usual."""
    usual = [of_team("search" if n % 10 else "batch", n, n) for n in range(1, 21)]
    burst = [of_team("batch", 30 + n, 100 + n / 1000, queue=n // 3 * 2050, output=201) for n in range(9)]
    innocent = of_team("search", 50, 100, prompt=9000, output=111)
    elsewhere = of_team("other", 51, 100, output=900, **ELSEWHERE)
    victim = of_team("support", 0, 100.05, queue=6100)
    summary = summary_of(tmp_path, *usual, *burst, innocent, elsewhere, victim)
    assert [tuple(group.values()) for group in summary["ahead"]["groups"]] == [
        ("batch", 9, pytest.approx(0.9, abs=0.01), pytest.approx(0.1)),
        ("search", 1, pytest.approx(0.1, abs=0.01), pytest.approx(0.9)),
    ]
    assert summary["cause"]["sentence"].endswith("90% of the work ahead was from team batch (usually 10%).")


def test_without_labels_or_queue_times_the_clients_ahead_are_still_named(tmp_path):
    hog = timed(30, 99, output=2000, client={"api_key_hash": "ab" * 8})
    gave_up = timed(
        0, 100, server_metrics=None, timing={"e2e_ms": 9000}, completion={"finish_reason": "abort"}
    )
    sentence = summary_of(tmp_path, *USUAL, hog, gave_up)["cause"]["sentence"]
    assert f"100% of the work ahead was from client {'ab' * 8} (usually 0%)" in sentence


def test_nobody_is_named_when_most_requests_ahead_have_no_record(tmp_path):
    victim = timed(0, 100, queue=900)
    victim["server_metrics"] |= {"running": 8, "waiting": 9}
    sentence = summary_of(tmp_path, *USUAL, of_team("search", 30, 99.9), victim)["cause"]["sentence"]
    assert "behind 17 requests, of which only 1 had a record" in sentence
    assert "search" not in sentence


def test_a_trace_gives_its_slowest_request_in_any_spelling_and_a_request_id_gives_that_one(tmp_path):
    trace = "0AF76519-16CD-43DD-8448-EB211C80319C"
    records = [timed(number, number, queue=queue, trace_id=trace) for number, queue in enumerate([5, 900, 7])]
    for wanted in (trace, trace.replace("-", "").lower(), " 0af76519 "):
        summary = summary_of(tmp_path, *records, wanted=wanted)
        assert (summary["request_id"], summary["requests_in_trace"]) == ("req_00000001", 3)
    assert summary_of(tmp_path, *records, wanted="req_00000002")["timeline"][0]["ms"] == 7
    with pytest.raises(TracetapError, match="Several trace ids"):
        summary_of(tmp_path, *records, timed(9, 9, trace_id="0AF76519" + "0" * 24), wanted="0af76519")


@pytest.mark.bad_records
def test_a_time_hint_leaves_other_segments_unread(tmp_path):
    write_segment(tmp_path, [timed(50, 9 * 3600)])
    next(tmp_path.rglob("*.zst")).write_bytes(b"This one cannot be read.")
    write_segment(tmp_path, [*USUAL, *(timed(n, n) for n in range(21, 40)), timed(0, 100, queue=900)])
    assert "Records missing: 1 of 1" in tracetap("explain", WANTED, tmp_path).stderr
    shown = tracetap("explain", WANTED, tmp_path, "--around", "2026-03-02 9:50")
    assert "A backlog" in shown.stdout.splitlines()[-1]
    assert "missing" not in shown.stderr
    assert "Leave out --around" in refusal("explain", WANTED, tmp_path, "--around", "2026-03-01")


def test_from_s3_with_a_clients_text_kept_out_of_the_terminals_control(tmp_path):
    write_segment(tmp_path / "captures", [*USUAL, timed(0, 100, queue=900, model="\x1b[2J[bold]")])
    (tmp_path / "s3").mkdir()
    with s3_server(tmp_path / "s3") as s3:
        s3.upload(tmp_path / "captures", url := s3.new_url())
        shown = tracetap("explain", WANTED, url, env=s3.env).stdout
    assert r"llm-0, model \x1b[2J[bold]" in shown
    assert shown.splitlines()[-1].startswith("A backlog")


def hinted_period(hint):
    clock = Clock(START_S + 3593)  # 10:41:00
    return around(Selection(), hint, clock).period(clock)


@pytest.mark.parametrize(
    "hint",
    [
        "2026-03-02T09:41:00.000Z",
        "2026/03/02 9:41",
        "2026-03-02t10:41+01:00",
        "9:41 UTC",
        "60m",
        "1h ago",
        "1772444460",
    ],
)
def test_time_hints(hint):
    assert hinted_period(hint) == (START_S - 7 - HINT_MARGIN_S, START_S - 7 + HINT_MARGIN_S)


def test_a_time_of_day_that_is_still_to_come_means_yesterday_and_an_ambiguous_date_is_refused():
    assert hinted_period("23:41")[0] == START_S - 7 - 10 * 3600 - HINT_MARGIN_S
    with pytest.raises(TracetapError, match="could be swapped"):
        hinted_period("03/02/2026")


MILLIS = st.none() | st.sampled_from([0, 1, 400, 90_000])
TOKENS = st.none() | st.sampled_from([0, 1, 500, 50_000])


@st.composite
def sparse_records(draw):
    records = []
    for number in range(draw(st.integers(1, 6))):
        record = timed(number, draw(st.integers(0, 3)), session_id="5e55" * 4)
        record["server_metrics"] = {name: draw(MILLIS) for name in record["server_metrics"]}
        record["timing"] = {"e2e_ms": draw(MILLIS), "client_stall_ms": draw(MILLIS)}
        record["completion"]["usage"] = {name: draw(TOKENS) for name in record["completion"]["usage"]}
        records.append(record)
    return records


@settings(max_examples=20)
@given(records=sparse_records())
def test_any_records_end_in_one_sentence(records):
    first, table = Row.of(records[0]), MemoryTable(records)
    load_nearby(first, table, senders := Senders.of(table, None), (600, 120))
    case = case_of(records[0], [first], records[-1] if records[1:] else None, table, senders)
    sentence = summarise(case)["cause"]["sentence"]
    assert sentence.endswith(".")
    assert ". " not in sentence
    assert "None" not in sentence
