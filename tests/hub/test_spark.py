import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hub.test_cleaning import mixed_traffic, write_log
from tests.support.hubs import NAME, Hub, all_bytes, chat
from tests.support.records import make_record
from tests.support.segments import write_segment
from tests.support.tools import ROOT, missing
from tracetap_record.errors import TracetapError

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

TALK = [{"from": "human", "value": "I am ann.lee@example.com"}, {"from": "gpt", "value": "Hi"}] * 2


@pytest.fixture(autouse=True)
def pyspark():
    try:
        import pyspark  # noqa: F401
    except ImportError:
        missing("PySpark", "spark")


def add_both_ways(hub, *inputs, name=NAME):
    card, on_spark = hub.add(*inputs, name=name), Hub(hub.folder / "on-spark")
    assert on_spark.add(*inputs, "--spark", "local[2]", name=name) == card
    assert on_spark.records(name) == hub.records(name)
    assert all_bytes(on_spark.root / name) == all_bytes(hub.root / name)
    assert on_spark.sql("SELECT * FROM requests") == hub.sql("SELECT * FROM requests")
    return card


def test_captures_give_the_same_flow(hub, tmp_path):
    records = mixed_traffic() + write_log(tmp_path / "log.csv")
    for start in range(3):
        write_segment(tmp_path / "captures", records[start::3] + records[:1] + records[-1:])
    (tmp_path / "chat.json").write_text(json.dumps([{"conversations": TALK}, {"conversations": []}]))
    join = ["--join", tmp_path / "log.csv", "--join-map", "span_id=Span"]
    assert add_both_ways(hub, tmp_path / "captures", tmp_path / "chat.json", *join)["request_count"] == 69


def test_imported_text_gives_the_same_samples(hub, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps([{"conversations": TALK}] * 30))
    add_both_ways(hub, tmp_path / "chat.json", "--per-stratum", 20, name="samples/a/b/c")
    assert [record["arrival_order"] for record in hub.records("samples/a/b/c")] == list(range(20))


def test_a_bad_row_stops_the_command(hub, tmp_path):
    (tmp_path / "r.jsonl").write_text(json.dumps(chat(0, "Hello")) + "\n{")
    with pytest.raises(TracetapError, match=r"r.jsonl, line 2: not JSON"):
        hub.add(tmp_path / "r.jsonl", "--spark", "local[1]")


def test_spark_reads_the_derived_tables_as_the_manual_says(tmp_path, monkeypatch):
    from pyspark.sql import SparkSession

    records = [make_record(n, prompt=10) for n in range(4)] + [make_record(4, engine={"role": "prefill"})]
    write_segment(tmp_path / "captures", records[:3])
    write_segment(tmp_path / "captures", records[2:])
    section = (ROOT / "docs/hub.md").read_text().partition("### Read the derived tables")[2]
    shell, python = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    subprocess.run(["bash", "-ec", shell], check=True)
    with SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate() as spark:
        spark.conf.set("spark.sql.shuffle.partitions", 1)
        # A JVM that an earlier test started has another working directory.
        exec(python.replace('"tables"', repr(str(tmp_path / "tables"))), names := {"spark": spark})
        assert [row.prompt_tokens for row in names["requests"].collect()] == [10] * 4
