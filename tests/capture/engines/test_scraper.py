"""The scraper against pages on a real socket. The tests take its steps themselves."""

import itertools
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import page_server, recorded_body
from tests.support.records import START_S, check_record, make_record
from tracetap_capture.engines import history
from tracetap_capture.engines.history import LoadHistory, Scrape
from tracetap_capture.engines.series import read_metrics
from tracetap_capture.engines.table import ADAPTERS
from tracetap_capture.recorder import fetch
from tracetap_capture.recorder.scraper import MetricsPage, Scraper

VLLM, SGLANG = ADAPTERS["vllm"].series, ADAPTERS["sglang"].series


def page(finished, running=2, started=None, labels='model_name="m",engine="0"'):
    """Each request queued for 10 ms, prefilled for 50, decoded for 700, and found 75 of 100 tokens cached."""
    values = {"num_requests_running": running, "num_requests_waiting": 1, "kv_cache_usage_perc": 0.25}
    values |= {"prefix_cache_hits_total": 75 * finished, "prefix_cache_queries_total": 100 * finished}
    for phase, seconds in {"queue": 0.01, "prefill": 0.05, "decode": 0.7}.items():
        values[f"request_{phase}_time_seconds_sum"] = seconds * finished
        values[f"request_{phase}_time_seconds_count"] = finished
    lines = [f"vllm:{name}{{{labels}}} {value}\n" for name, value in values.items()]
    return "".join(lines) + (f"process_start_time_seconds {started}\n" if started else "")


def window(requests):
    means = {"queue_delay_ms": 10, "prefill_dur_ms": 50, "decode_dur_ms": 700, "kv_cache_hit_ratio": 0.75}
    return {"requests": requests, **means}


def annotated(load, at_s, model="m", e2e_ms=0, **fields):
    record = make_record(at_s=at_s, model=model, timing={"e2e_ms": e2e_ms}, **fields)
    load.annotate(record)
    return check_record(record).get("server_metrics", {})


def history_of(*texts, series=VLLM):
    """One scrape a second."""
    load = LoadHistory()
    for second, text in enumerate(texts):
        load.add(Scrape(START_S + second, START_S + second + 0.01, read_metrics(text, series)))
    return load


def test_load_is_from_before_the_arrival_and_the_window_spans_the_request():
    load = history_of(*(page(finished=second**2, running=second) for second in range(8)))
    metrics = annotated(load, at_s=2.5, e2e_ms=2000)
    assert (metrics["running"], metrics["waiting"], metrics["kv_cache_usage"]) == (2, 1, 0.25)
    assert metrics["window"] == window(25 - 4)
    assert "queue_delay_ms" not in metrics


def test_no_load_from_a_scrape_that_is_stale_or_later_and_no_window_without_requests():
    load = history_of(page(3), page(3))
    assert annotated(load, at_s=-5) == annotated(load, at_s=9) == {}
    assert "window" not in annotated(load, at_s=0.5)


def test_a_series_that_was_missing_is_not_taken_for_zero():
    gauges_only = "".join(page(100).splitlines(keepends=True)[:3])
    assert "window" not in annotated(history_of(gauges_only, page(101)), at_s=0.5)


def test_history_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "HISTORY_S", 10)
    load = history_of(*[page(1)] * 80)
    assert annotated(load, at_s=0.5) == {}
    assert annotated(load, at_s=70)["running"] == 2


def test_the_page_recorded_from_vllm():
    reading = read_metrics(recorded_body("vllm", "metrics").decode(), VLLM)
    assert reading.settings == {"prefix_cache": True, "block_size": 32, "kv_tokens": 23296}
    expected = {"waiting": 0, "cached_tokens": 768, "prompt_tokens": 1193, "decode_dur_ms:count": 15}
    assert reading.of("an alias").items() >= expected.items()


def test_old_names_count_and_both_names_together_count_once():
    def old(text):
        return text.replace(":kv_cache", ":gpu_cache").replace(":prefix_cache", ":gpu_prefix_cache")

    for spell in (old, lambda text: "\n".join({*text.splitlines(), *old(text).splitlines()})):
        metrics = annotated(history_of(spell(page(1)), spell(page(4))), at_s=0.5)
        assert (metrics["kv_cache_usage"], metrics["window"]) == (0.25, window(3))


def test_engines_of_one_model_add_up_and_other_models_stay_apart():
    def pages(finished):
        ranks = [page(finished, labels=f'engine="{rank}",model_name="m"') for rank in range(2)]
        return "".join(ranks) + page(50 * finished, running=40, labels='model_name="other"')

    load = history_of(pages(1), pages(2))
    metrics = annotated(load, at_s=0.5)
    assert (metrics["running"], metrics["kv_cache_usage"], metrics["window"]) == (4, 0.25, window(2))
    assert annotated(load, at_s=0.5, model="a third") == {}


def test_sglangs_ranks_and_priorities_are_not_counted_twice():
    text = "".join(
        f'sglang:num_running_reqs{{model_name="m",dp_rank="{dp}",tp_rank="{tp}",'
        f'priority="{priority}"}} {running}\n'
        for dp, tp in itertools.product(range(2), range(4))
        for priority, running in {"": 5, "0": 3, "9": 2}.items()
    )
    for stage, seconds in {"prefill_forward": 2, "request_process": 9}.items():
        text += f'sglang:per_stage_req_latency_seconds_sum{{model_name="m",stage="{stage}"}} {seconds}\n'
    assert read_metrics(text, SGLANG).of("m") == {"running": 10, "prefill_dur_ms:sum": 2}


def lines(prefix, labels='model_name="m"', **values):
    return "".join(f"{prefix}{name}{{{labels}}} {value}\n" for name, value in values.items())


def test_vllms_window_counts_hits_in_an_offloaded_cache():
    def offloaded(finished):
        totals = {"prompt_tokens_total": 100 * finished, "prompt_tokens_cached_total": 90 * finished}
        return page(finished) + lines("vllm:", **totals)

    def older(finished):
        return page(finished) + lines("vllm:", prompt_tokens_total=500 * finished)

    for pages, ratio in ((offloaded, 0.9), (older, 0.75)):
        assert annotated(history_of(pages(1), pages(2)), at_s=0.5)["window"]["kv_cache_hit_ratio"] == ratio


def test_a_decode_workers_window_has_no_prefill_and_no_hit_ratio():
    metrics = annotated(history_of(page(1), page(3)), at_s=0.5, engine={"role": "decode"})
    assert metrics["window"] == window(2) | {"prefill_dur_ms": None, "kv_cache_hit_ratio": None}


@pytest.mark.parametrize(("hits", "ratio"), [({}, 0), ({"cached_tokens_total": 50}, 0.25)])
def test_sglangs_window_counts_finished_requests_and_starts_without_a_cached_counter(hits, ratio):
    def sglang(scheduled, finished, **more):
        queue = {"queue_time_seconds_count": scheduled, "queue_time_seconds_sum": scheduled / 100}
        return lines(
            "sglang:", **queue, num_requests_total=finished, prompt_tokens_total=100 * finished, **more
        )

    load = history_of(sglang(1, 1), sglang(9, 3, **hits), series=SGLANG)
    expected = {"requests": 2, "queue_delay_ms": 10, "kv_cache_hit_ratio": ratio}
    assert annotated(load, at_s=0.5)["window"].items() >= expected.items()


def test_a_frontends_load_is_marked_as_such():
    text = lines("dynamo_frontend_", 'model="m"', inflight_requests=7, queued_requests=5)
    text += lines("dynamo_frontend_", 'worker_type="decode"', router_queue_pending_requests=2)
    metrics = annotated(history_of(text, text, series=ADAPTERS["dynamo"].series), at_s=0.5)
    assert metrics == {"running": 7, "waiting": 2, "source": {"running": "frontend", "waiting": "frontend"}}


PIECES = [
    *page(1).replace("{", " { ").split(" "),
    "NaN",
    "-1",
    "1e999",
    '"',
    "\\",
    "\n",
    ",",
    "=",
    "#",
    "9" * 400,
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=2, max_size=2))
def test_any_text_is_read_or_refused_and_gives_a_valid_record(texts):
    with suppress(ValueError):
        before, after = (read_metrics(page(1) + text, VLLM) for text in texts)
        if after.continues(before):
            assert annotated(history_of(*(page(1) + text for text in texts)), at_s=0.5)["waiting"] >= 1


class Rig:
    def __init__(self, url, pages, key=None):
        self.pages, self.registry, self.restarts = pages, CollectorRegistry(), []
        page = MetricsPage(f"{url}/metrics", ADAPTERS["vllm"])
        self.scraper = Scraper(lambda: page, key, None, self.registry, lambda: self.restarts.append(1))

    def request_between(self, before, after):
        """What a request gets that runs between two scrapes."""
        self.pages["/metrics"] = before
        self.scraper.step()
        time.sleep(0.002)  # Timestamps are rounded to the millisecond.
        arrived_s = time.time() - START_S
        time.sleep(history.SETTLE_S + 0.002)
        self.pages["/metrics"] = after
        self.scraper.step()
        return annotated(self.scraper.history, arrived_s)

    def count(self, result):
        return self.registry.get_sample_value("tracetap_engine_scrapes_total", {"result": result})


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setattr(history, "MAX_LOAD_AGE_S", 600)
    pages = {}
    with page_server(pages) as url:
        rig = Rig(url, pages)
        rig.url = url
        yield rig


@pytest.mark.parametrize("restarted", [page(1), page(500, started=2000)], ids=["counters fell", "new start"])
def test_nothing_is_subtracted_across_a_restart(rig, restarted):
    first = page(100, started=1000 if "start" in restarted else None)
    assert rig.request_between(first, restarted) == {}
    assert rig.restarts == [1]
    later = page(502, started=2000) if "start" in restarted else page(3)
    assert rig.request_between(restarted, later)["window"] == window(2)


@pytest.mark.parametrize("starts", [(1000, 2000), (None, None)], ids=["by start time", "by counters"])
@pytest.mark.parametrize("turns", ["01", "0011", "000001"])
def test_replicas_behind_one_address_give_nothing(rig, starts, turns, caplog):
    replicas = itertools.cycle([page(10 + 90 * int(turn), started=starts[int(turn)]) for turn in turns])
    rig.pages["/metrics"] = serve = lambda _: next(replicas)
    for _ in range(20):
        rig.scraper.step()
    assert rig.request_between(serve, serve) == {}
    assert rig.count("mixed") > 0
    assert caplog.text.count("several replicas") == 1


def trickle(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    for _ in range(2000):
        request.wfile.write(b"#\n")
        time.sleep(0.01)


def cut_short(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n" + page(70).encode())


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (404, "absent"),
        (401, "denied"),
        (b"\xff\x00<html>", "garbage"),
        ('vllm:num_requests_running{model_name="m} 9', "garbage"),
        ("vllm:num_requests_running NaN", "garbage"),
        ("vllm:num_requests_running 1\n" * 6000, "garbage"),
        (lambda _: b"#" * (fetch.MAX_PAGE_BYTES + 1), "too_large"),
        (lambda request: request.wfile.write(b"not HTTP") and None, "unreachable"),
        (cut_short, "unreachable"),
        (trickle, "unreachable"),
    ],
    ids=range(10),
)
def test_a_bad_page_is_counted_and_disturbs_no_later_reading(rig, answer, result, monkeypatch):
    rig.request_between(page(1), page(1))
    rig.pages["/metrics"] = answer
    with monkeypatch.context() as patch:
        if answer is trickle:
            patch.setattr(fetch, "TIMEOUT_S", 0.2)
        rig.scraper.step()
    assert rig.count(result) == 1
    assert rig.request_between(page(1), page(2))["window"] == window(1)
    assert rig.restarts == []


def test_the_key_is_sent(rig):
    def guarded(request):
        return page(1) if request.headers["authorization"] == "Bearer sesame" else 401

    assert rig.request_between(guarded, guarded) == {}
    assert "TRACETAP_ENGINE_API_KEY" in rig.scraper.problem
    assert Rig(rig.url, rig.pages, "sesame\n").request_between(guarded, guarded)["running"] == 2
