import json
import re
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from tests.support.processes import refusal, tracetap
from tests.support.records import make_record
from tests.support.tools import program, shared
from tracetap_analysis.reports.overview import Overview
from tracetap_analysis.slo import Slo
from tracetap_store.jsonl import write_records
from tracetap_store.table import MemoryTable

HOSTILE = "</svg><script>document.title='taken'</script>\x1b[2J$^$"


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.links = [], []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href", "xlink:href")]


def traffic():
    for order in range(120):
        is_long = order % 3 == 0
        queue_ms = 400 if is_long else 10
        yield make_record(
            order,
            prompt=5000 if is_long else 100,
            scenario=HOSTILE if is_long else "chat",
            engine={"replica": f"llm-{order % 2}"},
            status=503 if order == 1 else 200,
            timing={"ttft_ms": queue_ms + 30, "e2e_ms": 900},
            server_metrics={"queue_delay_ms": queue_ms, "prefill_dur_ms": 30, "decode_dur_ms": 400},
        )


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    write_records(folder / "data.jsonl", traffic())
    return folder, tracetap("report", "data.jsonl", "--html", "pages/r.html", cwd=folder).stdout


def test_the_page_is_one_offline_file_in_which_users_text_is_text(made):
    folder, terminal = made
    page = (folder / "pages/r.html").read_text()
    tags = Tags(page)
    assert "script" not in tags.names
    assert tags.names.count("svg") == 8
    assert all(link.startswith(("data:", "#")) for link in tags.links)
    assert not re.search("https?://", page)
    assert "&lt;script&gt;" in page
    assert "\x1b" not in terminal
    assert "By replica" in terminal


@pytest.mark.full
def test_chromium_shows_the_page(made, tmp_path):
    command = [program("chromium", "chromium"), "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}"]
    shown = subprocess.run([*command, "--dump-dom", (made[0] / "pages/r.html").as_uri()], capture_output=True)
    assert b"<title>data.jsonl" in shown.stdout
    assert Tags(shown.stdout.decode()).names.count("svg") == 8


def test_groups_queues_and_endings():
    report = Overview(MemoryTable(traffic()), Slo()).report("t")
    assert {name: group["requests"] for name, group in report.data["groups"]["scenario"].items()} == {
        "chat": 80,
        HOSTILE: 40,
    }
    assert [(kind, queue["mean"]) for kind, queue in report.data["queue_by_kind"].items()] == [
        (f"{HOSTILE}, 4k to 16k", 400),
        ("chat, under 256", 10),
    ]
    endings = next(table for table in report.tables if table.title == "How requests ended")
    assert [row[:2] for row in endings.rows] == [["stop", 119], ["http_503", 1]]


@pytest.mark.parametrize("gap_s", [0, 0.01, 7, 86_400 * 40])
def test_the_load_figure_holds_every_request_in_few_bins(gap_s):
    table = MemoryTable(make_record(order, order * gap_s) for order in range(999, -1, -1))
    figure = Overview(table, Slo()).report("t").figures[0]
    assert figure.csv().splitlines()[1].startswith("all,2026-03-02T09:41:07.000Z,")
    assert np.diff(figure.series[0].x) @ figure.series[0].y[:-1] == pytest.approx(1000)
    assert len(figure.series[0].y) < 250


def test_a_public_trace():
    report = json.loads(tracetap("report", shared("data/azure2023_code.csv.zst"), "--json").stdout)
    assert (report["requests"], round(report["prompt_tokens"]["mean"])) == (8819, 2048)
    assert report["goodput_tokens_per_s"] is None


def test_a_bad_grouping(made):
    assert "--by takes a label" in refusal("report", made[0] / "data.jsonl", "--by", "colour")
