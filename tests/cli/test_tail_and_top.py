import json
import os
import pty
import select
import subprocess
import time

import httpx
import pytest

from tests.support.exchanges import user
from tests.support.processes import TRACETAP, free_port, refusal, running, tracetap, wait_for
from tests.support.records import START_S, make_record
from tests.support.segments import write_segment
from tests.support.servers import sidecar, simulated_engine

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold]x[/]"


@pytest.fixture
def capture(tmp_path):
    def record(order):
        timing = {"ttft_ms": 100.0 * order, "e2e_ms": 1000.0}
        metrics = {"queue_delay_ms": 200.0, "prefill_dur_ms": 300.0, "decode_dur_ms": 500.0, "running": order}
        return make_record(order, cached=25, model="x", timing=timing, server_metrics=metrics)

    failed = record(11) | {"status": 500, "model": HOSTILE, "messages": [user(HOSTILE)]}
    write_segment(tmp_path, [*map(record, range(11)), failed])
    return tmp_path


def in_terminal(*args, until):
    """What a command draws in a terminal of 80 columns, up to some text."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "30"}
    with subprocess.Popen(
        [*TRACETAP, *map(str, args)], stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        drawn, deadline = b"", time.monotonic() + 60
        try:
            while until.encode() not in drawn:
                assert select.select([ours], [], [], max(deadline - time.monotonic(), 0))[0], drawn
                drawn += os.read(ours, 65536)
        finally:
            process.kill()
    os.close(ours)
    return drawn.decode(errors="replace")


def test_a_line_a_request_with_a_filter(capture):
    lines = tracetap(
        "tail", capture, "--no-follow", "--where", 'ttft_ms > 850 and model == "x"'
    ).stdout.splitlines()
    assert [line.split()[2:] for line in lines] == [
        ["x", "100", "20", "25%", ttft, "1.00s", "░░▓▓▓█████", "stop"] for ttft in ("900ms", "1.00s")
    ]


def test_a_line_has_the_sender_the_replica_and_any_date_but_todays(tmp_path):
    old = make_record(0, labels={"team": "search"}, engine={"replica": "llm-0"}, model="x")
    new = make_record(
        1, time.time() - START_S, client={"api_key_hash": "ab" * 8}, engine={"replica": "llm-1"}
    )
    write_segment(tmp_path, [old, new])
    first, second = (line.split() for line in tracetap("tail", tmp_path, "--no-follow").stdout.splitlines())
    assert (first[0], first[-2:]) == ("2026-03-02T09:41:07.000", ["team=search", "llm-0"])
    assert (second[0][-12:], second[-2:]) == (new["timestamp"][11:23], ["ab" * 8, "llm-1"])
    assert "T" not in second[0] or time.strftime("%F", time.gmtime()) not in new["timestamp"]  # past midnight
    assert "search" in in_terminal("tail", tmp_path, "--no-follow", until="abababab")


def test_control_characters_never_reach_the_terminal(capture):
    as_json = tracetap("tail", capture, "--from-start", "--no-follow", "--json").stdout
    assert json.loads(as_json.splitlines()[-1])["model"] == HOSTILE
    coloured = in_terminal("tail", capture, "--from-start", "--text", until="Following")
    assert "\x1b[36m█" in coloured
    assert "[bold]x[/]" in coloured
    for shown in (as_json, coloured, tracetap("top", capture).stdout):
        assert not any(control in shown for control in ("\x1b]", "\x1b[2J", "\x07", "\x9b", "\u202e"))


def test_top_adds_up_the_window(capture):
    summary = json.loads(tracetap("top", capture, "--json").stdout)
    assert (summary["requests"], summary["failed"], summary["requests_per_s"]) == (12, 1, 1)
    assert (summary["cache_hit_ratio"], summary["engines"][0]["running"]) == (0.25, 11)
    assert summary["latencies"]["ttft_ms"] == {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "max": 1000}
    assert json.loads(tracetap("top", capture, "--json", "--window", 3).stdout)["requests"] == 3
    assert "requests/s" in in_terminal("top", capture, until="slowest requests")


def test_mistakes_are_one_line(capture):
    assert "position 1: no field 'tft_ms'" in refusal("tail", capture, "--where", "tft_ms > 1")
    assert "No file, folder or dataset" in refusal("tail", capture / "absent")
    assert "Cannot reach http://" in refusal("tail", f"127.0.0.1:{free_port()}")
    assert "Cannot reach" in refusal("tail", f"http://127.0.0.1:{free_port()}")


def test_following_a_folder_across_rotations_and_its_sidecar_at_once(tmp_path):
    def ask(number):
        body = {"model": f"m{number}", "messages": [user("Hello")], "max_tokens": 2}
        httpx.post(f"{tap.url}/v1/chat/completions", json=body, timeout=60).raise_for_status()

    log = tmp_path / "tail.log"
    with simulated_engine(tmp_path) as engine, sidecar(tmp_path, engine, "--segment-seconds", 0.3) as tap:
        ask("-before")
        tap.records(1)
        with running([*TRACETAP, "tail", tap.out, tap.admin, "--json"], log):
            wait_for(lambda: log.read_text().count("Following") == 2)
            for number in range(4):
                ask(number)
                wait_for(lambda number=number: len(list(tap.out.rglob("*.zst"))) > number)
            wait_for(lambda: log.read_text().count('"request_id"') >= 8)
        assert json.loads(tracetap("top", tap.admin, "--json").stdout)["requests"] == 5
        assert "has no /tail" in refusal("tail", tap.url)
    models = [json.loads(line)["model"] for line in log.read_text().splitlines() if line.startswith("{")]
    assert sorted(models) == ["m0", "m0", "m1", "m1", "m2", "m2", "m3", "m3"]


def test_top_says_that_capture_is_switched_off(tmp_path):
    with sidecar(tmp_path, f"http://127.0.0.1:{free_port()}", "--no-capture") as proxy:
        assert f"capture is off on {proxy.admin}" in tracetap("top", proxy.admin).stdout
