"""What each fault does to the capture, with real processes. `ask` checks that the traffic is unharmed."""

import os
import resource
import secrets
import signal

import httpx
import psutil
import pytest

from tests.support.accounts import ask, at_rest, lost, manifest_totals, manifests, recorder_of, sabotage
from tests.support.processes import answers, wait_for
from tests.support.servers import sidecar, simulated_engine


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_ends_with_all_written_and_sealed(tmp_path, stop):
    with simulated_engine(tmp_path, "--slots", 7) as engine, sidecar(tmp_path, engine) as tap:
        ask(tap, headers={"x-tracetap-opt-out": "record"})
        ask(tap, headers={"user-agent": "kube-probe/1.34"})
        body = {"model": "m", "prompt": "Count.", "max_tokens": 60, "ignore_eos": True, "stream": True}
        with httpx.stream("POST", f"{tap.url}/v1/completions", json=body, timeout=60) as reply:
            os.killpg(tap.process.pid, stop)
            assert reply.read().endswith(b"[DONE]\n\n")
        assert tap.process.wait(60) == 0
        (record,) = tap.records()
    assert record["completion"]["finish_reason"] == "length"
    assert manifest_totals(tap.out) == {"seen": 3, "written": 1, "opt_out": 1, "noise": 1}
    manifest = manifests(tap.out)[-1]
    assert manifest["complete"]
    assert manifest["first_timestamp"] == manifest["last_timestamp"] == record["timestamp"]
    assert (manifest["instance"], manifest["key_id"]) == (record["instance"], record["key_id"])
    assert (manifest["content"], manifest["sample_rate"]) == ("scrubbed", 1)
    assert manifest["engine"]["settings"]["slots"] == 7
    assert "ERROR" not in tap.log.read_text()


def test_after_kill_9_the_next_start_seals_what_was_flushed(tmp_path, engine):
    with sidecar(tmp_path, engine) as tap:
        for _ in range(5):
            ask(tap)
        flushed, recorder = tap.records(at_least=5), recorder_of(tap)
        recorder.kill()
        os.killpg(tap.process.pid, signal.SIGKILL)
    wait_for(lambda: has_ended(recorder))
    with sidecar(tmp_path, engine) as tap:
        assert tap.stop() == flushed
    (manifest,) = manifests(tap.out)
    assert (manifest["complete"], manifest["records"]) == (False, 5)


def test_the_recorder_seals_and_exits_when_the_proxy_dies(tmp_path, engine):
    with sidecar(tmp_path, engine) as tap:
        ask(tap)
        tap.records(at_least=1)
        recorder = recorder_of(tap)
        tap.process.kill()
        wait_for(lambda: has_ended(recorder), "the recorder's exit")
    (manifest,) = manifests(tap.out)
    assert (manifest["complete"], manifest["records"]) == (False, 1)


def test_a_recorder_that_dies_or_hangs_is_replaced_and_the_loss_counted(tmp_path, engine):
    hangs = """
        import time
        from tracetap_capture.builder import RecordBuilder
        build = RecordBuilder.build
        def hanging(self, exchange, *rest):
            while b"spin" in exchange.request_body:
                pass
            if b"sleep" in exchange.request_body:
                time.sleep(1000)
            return build(self, exchange, *rest)
        RecordBuilder.build = hanging
    """
    faults = [
        lambda: recorder_of(tap).kill(),
        lambda: (recorder_of(tap).suspend(), ask(tap)),
        lambda: ask(tap, "spin"),
        lambda: ask(tap, "sleep"),
    ]
    with sidecar(tmp_path, engine, env=sabotage(tmp_path, hangs)) as tap:
        ask(tap, headers={"x-tracetap-opt-out": "record"})  # Only the proxy remembers this count.
        at_rest(tap, 1)
        for number, fault in enumerate(faults, 1):
            fault()
            assert answers(f"{tap.admin}/healthz")
            assert answers(f"{tap.admin}/readyz")
            wait_for(lambda number=number: tap.metric("tracetap_recorder_restarts_total") == number)
            ask(tap)  # It waits in the budget for the next recorder.
            assert at_rest(tap, 2 * number) == {"written": number, "left_out": 1, "lost": number - 1}
        assert tap.metric("tracetap_recorder_restarts_total", cause="hung") == 3
        assert len(tap.stop()) == 4
    assert manifest_totals(tap.out) == {"seen": 8, "written": 4, "opt_out": 1, "recorder_down": 3}


def test_a_death_just_before_or_after_a_write_is_counted_as_the_file_shows(tmp_path, engine):
    dies = f"""
        import os, pathlib
        from tracetap_exporters.open_segment import OpenSegment
        write, fuse = OpenSegment._write, pathlib.Path({str(tmp_path / "fuse")!r})
        def fatal(self, data):
            when = fuse.read_text()
            if when != "before":
                write(self, data)
            if when:
                os._exit(1)
        OpenSegment._write = fatal
    """
    with sidecar(tmp_path, engine, env=sabotage(tmp_path, dies)) as tap:
        for seen, when in enumerate(["before", "after"], 1):
            (tmp_path / "fuse").write_text(when)
            ask(tap, when)
            assert at_rest(tap, seen) == {"written": seen - 1, "left_out": 0, "lost": 1}
        (tmp_path / "fuse").write_text("")
        assert [record["messages"][0]["content"] for record in tap.stop()] == ["after"]
    assert manifest_totals(tap.out) == {"seen": 2, "written": 1, "recorder_down": 1}


def test_a_recorder_that_cannot_start_again_loses_captures_until_it_can(tmp_path, engine):
    terms = tmp_path / "terms.txt"
    terms.write_text("Bluebird\n")
    with sidecar(tmp_path, engine, "--scrub-terms-file", terms) as tap:
        terms.unlink()
        recorder_of(tap).kill()
        wait_for(lambda: "terms.txt" in tap.log.read_text(), "a start that fails")
        ask(tap, "Project Bluebird")
        assert at_rest(tap, 1)["lost"] == 1
        terms.write_text("Bluebird\n")
        wait_for(lambda: tap.metric("tracetap_recorder_up"))
        ask(tap, "Project Bluebird")
        (record,) = tap.stop()
    assert "Bluebird" not in str(record)
    assert "terms.txt" in tap.log.read_text()
    assert manifest_totals(tap.out) == {"seen": 2, "written": 1, "recorder_down": 1}


def test_a_recorder_that_hangs_at_shutdown_does_not_hold_up_the_exit(tmp_path, engine):
    with sidecar(tmp_path, engine) as tap:
        ask(tap)
        at_rest(tap, 1)
        recorder_of(tap).suspend()
        assert len(tap.stop()) == 1
    assert manifest_totals(tap.out) == {"seen": 1, "written": 1}


def test_a_full_disk_is_counted_and_writing_resumes(tmp_path, engine):
    with sidecar(tmp_path, engine) as tap:
        ask(tap, "before")
        at_rest(tap, 1)
        _, hard = recorder_of(tap).rlimit(resource.RLIMIT_FSIZE)
        recorder_of(tap).rlimit(resource.RLIMIT_FSIZE, (10_000, hard))  # The kernel cuts the write short.
        for seen in (2, 3):
            ask(tap, " ".join(secrets.token_hex(3) for _ in range(5000)))
            at_rest(tap, seen)
        assert lost(tap, "disk_full") == 2
        recorder_of(tap).rlimit(resource.RLIMIT_FSIZE, (hard, hard))
        ask(tap, "after")
        assert [record["messages"][0]["content"] for record in tap.stop()] == ["before", "after"]
    assert manifest_totals(tap.out) == {"seen": 4, "written": 2, "disk_full": 2}
    assert tap.log.read_text().count("Losing records") == 1


def test_a_stalled_disk_costs_records_but_neither_memory_nor_the_recorder(tmp_path, engine):
    stall = tmp_path / "stall"
    stall.touch()
    stalls = f"""
        import os, time
        from tracetap_exporters import open_segment, segments
        segments.QUEUE_BYTES = 5000
        append = open_segment.OpenSegment.append
        def stalled(*arguments):
            while os.path.exists({str(stall)!r}):
                time.sleep(0.02)
            return append(*arguments)
        open_segment.OpenSegment.append = stalled
    """
    with sidecar(tmp_path, engine, env=sabotage(tmp_path, stalls)) as tap:
        for _ in range(20):
            ask(tap)
        wait_for(lambda: tap.metric("tracetap_requests_total") == 20, "the other exporters")
        stall.unlink()
        counts = at_rest(tap, 20)
        assert counts["lost"] == lost(tap, "disk_slow") >= 15
        ask(tap)
        assert tap.metric("tracetap_recorder_restarts_total") == 0
        assert len(tap.stop()) == counts["written"] + 1
    assert manifest_totals(tap.out)["disk_slow"] == counts["lost"]


def crawling_recorder(tmp_path):
    """A file, and the environment in which the recorder builds nothing until that file is deleted."""
    crawl = tmp_path / "crawl"
    crawl.touch()
    crawls = f"""
        import os, time
        from tracetap_capture.builder import RecordBuilder
        build = RecordBuilder.build
        def slow(self, exchange, *rest):
            while os.path.exists({str(crawl)!r}):
                time.sleep(0.02)
            return build(self, exchange, *rest)
        RecordBuilder.build = slow
    """
    return crawl, sabotage(tmp_path, crawls)


def test_a_burst_larger_than_the_budget_is_recorded_whole_if_it_compresses(tmp_path, engine):
    crawl, env = crawling_recorder(tmp_path)
    with sidecar(tmp_path, engine, "--buffer-bytes", "20MB", env=env) as tap:
        for _ in range(10):
            ask(tap, padding="".join(secrets.token_hex(10) * 4 for _ in range(30_000)))
            wait_for(lambda: tap.metric("tracetap_buffer_bytes") < 12_000_000, "the queue to be compressed")
        crawl.unlink()
        assert at_rest(tap, 10)["written"] == 10
        wait_for(lambda: tap.metric("tracetap_buffer_bytes") == 0, "the budget to be returned")
        records = tap.stop()
    assert [record["messages"] for record in records] == 10 * [[{"role": "user", "content": "Hello there."}]]


def test_a_recorder_that_cannot_keep_up_costs_text_before_it_costs_records(tmp_path, engine):
    crawl, env = crawling_recorder(tmp_path)
    with sidecar(tmp_path, engine, "--buffer-bytes", "20MB", env=env) as tap:
        for _ in range(8):
            ask(tap, padding="x" * 6_000_000)  # Large enough to buy time from the watchdog.
            assert tap.metric("tracetap_buffer_bytes") <= 20_000_000
        assert tap.metric("tracetap_channel_depth") > 0
        crawl.unlink()
        assert at_rest(tap, 8)["written"] == 8
        without_text = tap.metric("tracetap_records_text_dropped_total")
        records = tap.stop()
    flagged = [record for record in records if "text_dropped" in record["flags"]]
    assert 4 <= len(flagged) == without_text < 8
    assert not any(record["completion"]["content"] or "Hello" in str(record) for record in flagged)
    assert all(record["completion"]["usage"]["completion_tokens"] == 3 for record in records)


def test_a_bug_is_counted_and_logged_without_text(tmp_path, engine):
    bugs = """
        from tracetap_capture import builder
        from tracetap_exporters.prometheus import PrometheusExporter
        parse = builder.parse_request
        def faulty(exchange, *rest):
            if b"diagnosis" in exchange.request_body:
                raise ValueError(exchange.request_body)
            return parse(exchange, *rest)
        builder.parse_request = faulty
        PrometheusExporter.export = lambda self, record, line: int(line)
    """
    with sidecar(tmp_path, engine, env=sabotage(tmp_path, bugs)) as tap:
        ask(tap, "my diagnosis")
        ask(tap, "my address")
        assert at_rest(tap, 2) == {"written": 1, "left_out": 0, "lost": 1}
        assert tap.metric("tracetap_bugs_total", place="builder") == 1
        wait_for(lambda: tap.metric("tracetap_bugs_total", place="prometheus") == 1)
        tap.stop()
    log = tap.log.read_text()
    assert "ValueError at sitecustomize.py" in log
    assert "diagnosis" not in log
    assert "req_" not in log
    assert manifest_totals(tap.out) == {"seen": 2, "written": 1, "bug": 1}
