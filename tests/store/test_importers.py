import gzip
import json
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sources import describe
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.keys import load_keys
from tracetap_store.data import read
from tracetap_store.importers.cells import BadRow, FileRow

HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
AZURE = HEADER + "2023-11-16 18:17:03.9799600,4808,10\n2023-11-16 18:17:04,110,27\n"


def load(tmp_path, content, name="trace"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read(tmp_path / name))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def turns(*texts):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(AZURE.encode()),
        zstandard.compress(AZURE.encode()),
        "\ufeff" + AZURE.replace("\n", "\r\n").rstrip(),
        "sep=;\n" + AZURE.replace(",", ";").replace("4808", "4.808").replace("03.97", "03,97"),
        AZURE.replace(",", "\t").lower(),
        "Requests, November\n,,\n" + AZURE.replace("\n", "\n,,\n\n"),
        AZURE.replace("4808", '"4,808"').replace("110", " 110.0 "),
        AZURE.replace("2023-11-16", "16.11.2023"),
        AZURE.replace("2023-11-16 18", "11/16/2023 6").replace("600,", "600 PM,").replace("04,", "04 PM,"),
        AZURE.replace(" 18", "T19").replace("600,", "600+01:00,").replace("04,", "04+01:00,"),
        "TIMESTAMP,NumImages,ContextTokens,GeneratedTokens\n2023-11-16T18:17:03.980Z,1,4808,10\n"
        "2023-11-16 18:17:04+00:00,0,110,27",
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_gives_the_same_records(tmp_path, content):
    clean = load(tmp_path, AZURE, "clean.csv")
    assert [(r["timestamp"], fields.prompt_tokens(r)) for r in clean] == [
        ("2023-11-16T18:17:03.980Z", 4808),
        ("2023-11-16T18:17:04.000Z", 110),
    ]
    assert load(tmp_path, content) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (AZURE + "\n2023-11-16 18:17:05,many,1\n", "line 5: ContextTokens should be a number .* 'many'"),
        (AZURE + "2023-11-16 18:17:05,-1,1\n", "line 4: ContextTokens should be a number from 0"),
        (AZURE + "2023-11-16 18:17:05,7\n", "line 4: GeneratedTokens is missing"),
        (AZURE + "2023-11-16 18:17:05,7,1,2\n", "line 4: has 4 cells"),
        (AZURE + '2023-11-16 18:17:05,"7,1\n', "line 4: not CSV"),
        (HEADER + "01/02/2024 10:00,1,1\n", "line 2: .* ambiguous: .* --day-first"),
        (HEADER + "17:04.0,1,1\n", "line 2: TIMESTAMP should be a date"),
        (HEADER + "2024-01-02 10:00 XYZ,1,1\n", "line 2: TIMESTAMP should be a date"),
        (AZURE.encode("utf-16"), "not UTF-8"),
        (gzip.compress(AZURE.encode())[:-12], "cut short"),
        (zstandard.compress(AZURE.encode())[:-3], "cut short"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        ("a,b\n1,2\n", r"no known format \(its columns: a, b\)"),
        (" \n", "is empty"),
        (HEADER, "holds no rows"),
        ("# a comment\n" + lines({"conversations": turns("a", "b")}), "line 1: not JSON"),
        (lines({"timestamp": 0.5, "input_length": 5, "output_length": 1}), "line 1: .* --time-unit"),
        (lines({"conversations": turns("a", "b")}) + "{oops\n", "line 2: not JSON"),
        (
            '[\n{"conversations": []},\n{"conversations": [{"from": "cat"}]}]',
            "line 3: a message is from 'cat'",
        ),
        ('[\n{"conversations": []},\n', "line 3: not JSON, or cut short"),
        ('[{"conversations": ' + "[" * 200_000, "nested too deeply"),
    ],
    ids=range(21),
)
def test_bad_input_is_named_by_file_and_line(tmp_path, content, message):
    with pytest.raises(TracetapError, match=f"trace.*{message}"):
        load(tmp_path, content)


@given(st.integers(1, 2**31 - 1), st.sampled_from(["", ",", " ", "\u202f", "'"]))
def test_grouped_counts(count, mark):
    assert FileRow(1, {"n": f"{count:,}".replace(",", mark)}).count("n") == count


@given(
    st.one_of(st.text("0123456789,.-+e ²٣_", max_size=12), st.floats(), st.integers(), st.lists(st.none()))
)
def test_a_count_is_whole_or_refused(cell):
    try:
        count = FileRow(1, {"n": cell}).count("n")
    except BadRow:
        return
    assert isinstance(count, int)
    assert 0 <= count < 2**31


@pytest.mark.parametrize(("cell", "whole"), [("2.000", True), ("1,250", False), ("1.045", False)])
def test_a_number_with_two_meanings_is_refused(cell, whole):
    with pytest.raises(BadRow, match="ambiguous"):
        FileRow(1, {"n": cell}, decimal_mark=None).number("n", whole=whole)


@pytest.mark.parametrize(("other", "offset_ms"), [("0,5", 1_044_500), ("0.5", 545)])
def test_the_files_other_numbers_settle_it(tmp_path, other, offset_ms):
    records = load(tmp_path, f"arrived_at;num_prefill_tokens;num_decode_tokens\n{other};1;1\n1.045;1;1")
    assert records[1]["offset_ms"] == offset_ms


def test_rows_out_of_order_are_sorted_and_ties_keep_their_place(tmp_path):
    rows = [
        {"timestamp": at, "input_length": n, "output_length": 1} for n, at in enumerate([9] * 11 + [2], 1)
    ]
    records = load(tmp_path, lines(*rows))
    assert list(map(fields.prompt_tokens, records)) == [12, *range(1, 12)]
    assert [(r["arrival_order"], r["offset_ms"]) for r in records[:2]] == [(0, 0), (1, 7)]


def test_block_ids_of_two_files_never_meet_and_the_block_size_is_found(tmp_path):
    def prefix(output):
        row = {"timestamp": 0, "input_length": 130, "output_length": output, "hash_ids": [0, 1, 2]}
        return load(tmp_path, lines(row))[0]["prefix"]

    assert (prefix(1)["block_size"], prefix(1)["length"]) == (64, 130)
    assert not set(prefix(1)["hashes"]) & set(prefix(2)["hashes"])


def test_bailian_sessions_follow_parents_even_missing_ones(tmp_path):
    links = [(1, -1), (2, 1), (3, 2), (5, 4), (6, 5)]
    rows = [
        {
            "chat_id": own,
            "parent_chat_id": parent,
            "timestamp": own / 2,
            "input_length": 9,
            "output_length": 1,
        }
        for own, parent in links
    ]
    a, b, c, d, e = (record["session_id"] for record in load(tmp_path, lines(*rows)))
    assert a == b == c != d == e


def test_burstgpt_3_has_sessions_and_durations(tmp_path):
    header = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    first, second = load(
        tmp_path, header + "5.0,s1,2.5,GPT-4,3,4,7,Conversation log\n6,,1,ChatGPT,3,4,7,API log"
    )
    assert (first["timing"], first["model"]) == ({"e2e_ms": 2500}, "GPT-4")
    assert "session_id" in first
    assert "session_id" not in second


def test_sharegpt_as_array_or_lines_gives_one_request_for_each_answer(tmp_path):
    rows = [
        {"conversations": turns("q1", "a1", "q" * 200_000 + "\ud83d", "a2")},
        {"conversations": turns("unanswered")},
    ]
    records = load(tmp_path, json.dumps(rows, indent=2))
    assert records == load(tmp_path, json.dumps(rows)) == load(tmp_path, lines(*rows))
    assert [(len(r["messages"]), r["completion"]["content"]) for r in records] == [(1, "a1"), (3, "a2")]
    assert records[0]["timestamp"] < records[1]["timestamp"]


def test_wildchat_keeps_the_rhythm_and_drops_what_identifies(tmp_path):
    ended = datetime(2024, 5, 1, 12, tzinfo=UTC)
    asked = {"role": "user", "content": "hi", "hashed_ip": "PLANTED", "timestamp": None, "usage": None}
    usage = {"prompt_tokens": 8, "completion_tokens": 2}
    answered = {
        "role": "assistant",
        "content": "hello",
        "hashed_ip": None,
        "timestamp": ended,
        "usage": usage,
    }
    row = {"conversation_hash": "x", "model": "gpt-4", "timestamp": ended, "conversation": [asked, answered]}
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist([row | {"state": "PLANTED"}]), tmp_path / "0.parquet"
    )
    [record] = read(tmp_path)
    assert (record["timestamp"], record["flags"]) == ("2024-05-01T12:00:00.000Z", ["simulated_arrival"])
    assert fields.usage(record)["total_tokens"] == 10
    assert "PLANTED" not in str(record)
    assert describe(tmp_path).licence == "ODC-By-1.0"


def test_longbench_2_has_no_output(hub, tmp_path):
    row = {
        "_id": "1",
        "length": "short",
        "question": "Who?",
        "choice_A": "Me",
        "answer": "A",
        "context": "Text",
    }
    [record] = load(tmp_path, json.dumps([row]))
    assert record["messages"][0]["content"] == "Text\n\nWho?\n(A) Me"
    assert hub.add(tmp_path / "trace")["mean_output_length"] is None


def test_any_table_through_a_mapping(hub, tmp_path):
    (tmp_path / "log.csv").write_text(
        "Export\nWhen;In;Out;Took (s);Who\n01/02/2026 10:00;1.200;30;1,5;ann@example.com\n"
    )
    mapping = ["timestamp=When", "prompt_tokens=in,completion_tokens=out", "e2e_ms=Took (s)", "user=Who"]
    flags = [word for pair in mapping for word in ("--map", pair)]
    hub.add(tmp_path / "log.csv", *flags, "--day-first", "--timezone", "Europe/Berlin")
    [record] = hub.records()
    assert (record["timestamp"], record["timing"]) == ("2026-02-01T09:00:00.000Z", {"e2e_ms": 1500})
    assert fields.usage(record) == {"prompt_tokens": 1200, "completion_tokens": 30, "total_tokens": 1230}
    assert record["client"] == {"user_hash": load_keys().hash("user", "ann@example.com")}
    with pytest.raises(TracetapError, match="No column 'Modell' for model"):
        hub.add(tmp_path / "log.csv", *flags, "--map", "model=Modell")


@pytest.mark.parametrize("time", [1772444467, 1772444467_000, 1772444467_000_000_000])
def test_unix_time_shows_its_unit(tmp_path, time):
    [record] = load(tmp_path, lines({"timestamp": time, "prompt_tokens": 1, "completion_tokens": 1}))
    assert record["timestamp"] == "2026-03-02T09:41:07.000Z"


def test_a_separator_inside_quotes_does_not_make_a_row_the_header(hub, tmp_path):
    (tmp_path / "log.csv").write_text('When,In,Out\n2026-03-02 09:00,"1,200",50\n')
    with pytest.raises(TracetapError, match="There are: in, out, when"):
        hub.add(tmp_path / "log.csv", "--map", "timestamp=Wen")
