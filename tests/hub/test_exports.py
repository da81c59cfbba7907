import csv
import json
import os
import shlex
import subprocess
import sys

import duckdb
import pandas
import pytest

from tests.support.hubs import NAME, Hub, chat
from tests.support.records import make_record
from tests.support.servers import llama_tokenizer, simulated_engine
from tests.support.sources import describe
from tests.support.tools import missing, program
from tracetap_record.errors import TracetapError
from tracetap_store.data import read


def blocks(*names):
    return {"scheme": "s", "unit": "token", "block_size": 64, "hashes": [name * 16 for name in names]}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    hub = Hub(tmp_path_factory.mktemp("filled"))
    hub.add(
        [
            make_record(0, at_s=0, status=500),
            make_record(1, at_s=1, prompt=130, prefix=blocks("a", "b"), scenario="../code", later_field=[1]),
            make_record(2, at_s=1.25, prompt=192, prefix=blocks("a", "b", "c"), session_id="s"),
            make_record(3, at_s=2, prompt=10),
        ]
    )
    return hub


def export(hub, form, out, *flags):
    return hub.json("export", NAME, "--format", form, "--out", out, *flags)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_jsonl_leaves_flagged_records_out_and_says_so(filled, tmp_path):
    assert export(filled, "jsonl", tmp_path / "a.jsonl")["left_out"] == {"flagged": 1}
    assert rows(tmp_path / "a.jsonl") == filled.records()[1:]
    export(filled, "jsonl", tmp_path / "a.jsonl.zst", "--all")
    assert list(read(tmp_path / "a.jsonl.zst")) == filled.records()


def test_parquet_is_read_by_pandas_duckdb_and_ourselves(filled, tmp_path):
    for _ in range(2):
        export(filled, "parquet", out := tmp_path / "table", "--all")
    frame = pandas.read_parquet(out).sort_values("timestamp")
    assert list(frame.prompt_tokens) == [100, 130, 192, 10]
    assert list(frame.scenario) == ["chat", "../code", "chat", "chat"]
    assert frame.timestamp.iloc[2] == pandas.Timestamp("2026-03-02T09:41:08.250Z")
    sql = f"SELECT sum(prompt_tokens) FROM '{out}/**/*.parquet' WHERE scenario = 'chat' AND NOT flagged"
    assert duckdb.sql(sql).fetchall() == [(202,)]
    assert list(read(out)) == filled.records()
    assert [path.name for path in tmp_path.iterdir()] == ["table"]


def test_an_export_overwrites_no_folder_and_nothing_of_the_hubs(filled):
    with pytest.raises(TracetapError, match="not an earlier Parquet export"):
        export(filled, "parquet", filled.folder)
    with pytest.raises(TracetapError, match="belongs to the hub"):
        export(filled, "jsonl", filled.root / NAME / "records.jsonl.zst")


def test_an_export_destroys_no_pipe_and_no_link(filled, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TracetapError, match="not a plain file"):
        export(filled, "vidur", tmp_path / "pipe")
    (tmp_path / "link").symlink_to("target")
    export(filled, "vidur", tmp_path / "link")
    assert (tmp_path / "pipe").is_fifo()
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text().startswith("arrived_at")


def test_each_tool_gets_its_own_units_and_one_id_for_each_block(filled, tmp_path):
    assert "--isl-block-size 64" in export(filled, "aiperf", tmp_path / "aiperf.jsonl")["usage"]
    assert [
        (row["timestamp"], row["input_length"], row["hash_ids"]) for row in rows(tmp_path / "aiperf.jsonl")
    ] == [
        (0, 130, [0, 1, 2]),
        (250, 192, [0, 1, 3]),
        (1000, 10, [4]),
    ]
    export(filled, "guidellm", tmp_path / "guidellm.jsonl")
    assert [row["timestamp"] for row in rows(tmp_path / "guidellm.jsonl")] == [0, 0.25, 1]
    assert "max_tokens 212" in export(filled, "vidur", tmp_path / "vidur.csv")["usage"]
    second = list(csv.DictReader((tmp_path / "vidur.csv").read_text().splitlines()))[1]
    assert second == {"arrived_at": "0.250", "num_prefill_tokens": "192", "num_decode_tokens": "20"}
    for name in ("aiperf.jsonl", "guidellm.jsonl", "vidur.csv"):
        assert [record["offset_ms"] for record in read(tmp_path / name)] == [0, 250, 1000]
        assert not describe(tmp_path / name).sources[0].is_open


def test_uncounted_text_goes_to_aiperf_as_messages_and_to_no_one_else(hub, tmp_path):
    hub.add([chat(0, "Hello") | {"completion": {"content": "Hi"}}])
    export(hub, "aiperf", tmp_path / "a.jsonl")
    assert rows(tmp_path / "a.jsonl")[0]["messages"] == [{"role": "user", "content": "Hello"}]
    with pytest.raises(TracetapError, match=r"without token counts\. Add it again with --tokenizer"):
        export(hub, "vidur", tmp_path / "v.csv")


@pytest.mark.full
@pytest.mark.timeout(900)
def test_the_real_aiperf_plays_our_trace(filled, tmp_path):
    usage = export(filled, "aiperf", tmp_path / "trace.jsonl")["usage"]
    with simulated_engine(tmp_path, "--model", "MODEL") as url:
        words = shlex.split(usage.replace("--url URL", f"--url {url}"))
        more = ["--tokenizer", llama_tokenizer(), "--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"]
        command = [
            program("aiperf", "aiperf"),
            *words[1:],
            *more,
            "--workers-max",
            "1",
            "--artifact-dir",
            "out",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=800)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    played = rows(tmp_path / "out/profile_export.jsonl")
    lengths = sorted(row["metrics"]["input_sequence_length"]["value"] for row in played)
    assert lengths == pytest.approx([10, 130, 192], abs=3)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_spark_reads_our_parquet(filled, tmp_path):
    try:
        import pyspark  # noqa: F401
    except ImportError:
        missing("PySpark", "spark")
    export(filled, "parquet", tmp_path / "table")
    script = (
        "import os; os.environ['SPARK_LOCAL_IP'] = '127.0.0.1'; from pyspark.sql import SparkSession\n"
        "spark = SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false').getOrCreate()\n"
        "frame = spark.read.parquet('table'); types = dict(frame.dtypes)\n"
        "print(types['timestamp'], types['prompt_tokens'], sorted(r.prompt_tokens for r in frame.collect()))"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "timestamp bigint [10, 130, 192]" in result.stdout, result.stderr[-3000:]
