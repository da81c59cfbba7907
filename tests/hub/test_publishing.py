import importlib.util
import json
import os
import re
import subprocess
from functools import partial

import pytest

from tests.support.hubs import NAME, all_bytes, chat
from tests.support.processes import tracetap
from tests.support.records import make_record
from tests.support.servers import simulated_engine
from tests.support.tools import missing
from tracetap_capture.prefix import PrefixHasher
from tracetap_capture.scrub import Scrubber
from tracetap_hub import publishing
from tracetap_hub.publishing.free_text import without_path
from tracetap_record.errors import TracetapError
from tracetap_record.fields import is_flagged
from tracetap_record.keys import load_keys
from tracetap_store.data import read
from tracetap_store.jsonl import write_records

SYSTEM = {"role": "system", "content": "You answer questions about the weather, briefly. " * 12}
FILLER = " It rained all day and then the sun came out." * 14
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:17:03,40,3\n2023-11-16 18:17:03.1,20,2\n"


@pytest.fixture
def no_name_model(monkeypatch):
    """The rules alone stand in for the name model, which one test below runs for real."""
    monkeypatch.setattr(publishing, "Scrubber", lambda keys, settings, names=False: Scrubber(keys, settings))


def publish(hub, tier, *flags, name=NAME):
    out = hub.folder / tier
    hub.run("publish", name, "--tier", tier, "--out", out, *flags)
    return out


def captured(order, *texts, **fields):
    """With the prefix hashes that the sidecar would have made."""
    record = chat(order, *texts, **fields)
    record["messages"].insert(0, dict(SYSTEM))
    PrefixHasher(load_keys()).annotate(record)
    return record


def planted(order):
    """PRIVATE stands in everything that only the internal tier may have, and in unknown fields everywhere."""
    unknown = {"later_text": "PRIVATE", "later_number": 987654321}
    call = {
        "id": "PRIVATE-call",
        "type": "function",
        "function": {"name": "look", "arguments": "{}", **unknown},
    }
    record = captured(order, "USERTEXT" + FILLER, reply="USERTEXT", cached=64, user="PRIVATE")
    record["messages"] += [
        {"role": "assistant", "tool_calls": [call | unknown], **unknown},
        {
            "role": "tool",
            "tool_call_id": "PRIVATE-call",
            "content": [{"type": "image", "hash": "PRIVATE", **unknown}],
        },
    ]
    for part in (record["client"], record["prefix"], record["completion"], record["completion"]["usage"]):
        part |= unknown
    ids = dict.fromkeys(("request_id", "trace_id", "instance", "session_id", "key_id"), f"PRIVATE-{order}")
    return record | ids | unknown | {
        "flags": ["PRIVATE"],
        "sampling": {"temperature": 0.5, "stop": ["USERTEXT"], "seed": 987654321, **unknown},
        "tools": [{"type": "function", "function": {"name": "look", "description": "USERTEXT", **unknown}}],
        "engine": {"name": "vllm", "replica": "PRIVATE"},
        "timing": {"ttft_ms": 987654321},
        "server_metrics": {"queue_delay_ms": 987654321},
    }  # fmt: skip


@pytest.mark.usefixtures("no_name_model")
def test_tiers_are_whitelists(hub):
    records = [planted(order) for order in range(6)]
    records[5]["model"] = "USERTEXT"
    card = hub.add(records, "--licence", "CC-BY-4.0")
    (hub.root / NAME / "card.json").write_text(json.dumps(card | {"later": "PRIVATE"}))
    hashes = [h.encode() for field in ("hashes", "chunks") for h in records[0]["prefix"][field]]
    private = [b"PRIVATE", b"987654321", b"later_", b"cached_tokens", b"0be41c77a9d2f583", *hashes]

    internal = all_bytes(publish(hub, "internal"))
    assert all(value in internal for value in [*private, b"USERTEXT"])

    registered = all_bytes(publish(hub, "registered"))
    assert [value for value in private if value in registered] == []
    assert b"USERTEXT" in registered
    assert b"non-commercial" in (hub.folder / "registered" / NAME / "card.json").read_bytes()

    public = all_bytes(out := publish(hub, "public"))
    assert [value for value in [*private, b"USERTEXT", b"T09:41"] if value in public] == []
    assert not list(out.rglob("*.zst"))
    assert json.loads((out / NAME / "card.json").read_text())["request_count"] == 6


@pytest.mark.usefixtures("no_name_model")
def test_a_planted_guess_matches_nothing_of_another_user(hub):
    secret = "Write to ann.lee@example.com" + FILLER
    again = "Copy bob.ray@example.com and ann.lee@example.com"
    hub.add(
        [
            captured(0, secret, session_id="same"),
            captured(1, "Write to bob.ray@example.com", user="eve", session_id="same"),
            captured(2, secret, user="eve", session_id="same"),
            captured(3, secret, "Very well.", again, session_id="same"),
        ]
    )
    assert hub.records()[0]["prefix"]["hashes"] == hub.records()[2]["prefix"]["hashes"]
    victim, _, guess, next_turn = read(publish(hub, "registered") / NAME)
    assert [r["messages"][-1]["content"][:28].split(" It")[0] for r in (victim, guess, next_turn)] == [
        "Write to <EMAIL_1>",
        "Write to <EMAIL_2>",
        "Copy <EMAIL_2> and <EMAIL_1>",
    ]
    ours, theirs = victim["prefix"]["hashes"], guess["prefix"]["hashes"]
    assert [a == b for a, b in zip(ours, theirs, strict=True)] == [
        True,
        True,
        False,
        False,
    ]  # the system prompt
    assert next_turn["prefix"]["hashes"][:4] == ours
    assert victim["session_id"] == next_turn["session_id"] != guess["session_id"]
    assert not set(victim["client"].values()) & set(guess["client"].values())

    victim, _, guess, next_turn = read(publish(hub, "registered", "--no-text") / NAME)
    assert b"weather" not in all_bytes(hub.folder / "registered")
    assert not set(victim["prefix"]["hashes"]) & set(guess["prefix"]["hashes"])
    assert next_turn["prefix"]["hashes"][:4] == victim["prefix"]["hashes"]


@pytest.mark.full
def test_the_name_model_rescans_the_text(hub):
    if not importlib.util.find_spec("natasha"):
        missing("The names extra", "names")
    text = "Yesterday Hunter walked home." + FILLER
    hub.add([captured(0, text), captured(1, text, user="eve")])
    assert b"Hunter" in all_bytes(hub.root)
    for tier in ("internal", "registered"):
        assert b"Hunter" not in all_bytes(publish(hub, tier))
    victim, guess = (record["prefix"]["hashes"] for record in read(hub.folder / "registered" / NAME))
    assert victim[0] == guess[0]
    assert victim[-1] != guess[-1]


def test_the_public_tier_takes_open_traces_and_synthetic_flows(hub, tmp_path):
    (tmp_path / "azure.csv").write_text(AZURE)
    hub.add(tmp_path / "azure.csv")
    synthetic = "flows/synth/chat/1"
    hub.add(
        [chat(0, "USERTEXT", origin="synthetic", model="<script>alert(1)</script>![x](y)")], name=synthetic
    )
    assert all_bytes(publish(hub, "public")) == all_bytes(publish(hub, "public"))
    out = publish(hub, "public", name=synthetic)
    assert [record["completion"]["usage"]["prompt_tokens"] for record in read(out / NAME)] == [40, 20]
    assert len(list(read(synthetic, out))) == 1
    assert b"USERTEXT" not in all_bytes(out)

    page = (out / "index.html").read_text()
    assert "Patel et al." in page
    assert "<script" not in page
    assert "![x]" not in (out / synthetic / "README.md").read_text()
    assert all((out / link).exists() for link in re.findall(r'(?:href|src)="([^#"]+)"', page))
    verified = subprocess.run(["sha256sum", "-c", "SHA256SUMS"], cwd=out, capture_output=True, text=True)
    assert verified.stdout.count(": OK") == sum(path.is_file() for path in out.rglob("*")) - 1
    assert hub.run("check", out).exit_code == 0
    with pytest.raises(TracetapError, match="holds the public tier"):
        hub.run("publish", NAME, "--tier", "internal", "--out", out)
    with pytest.raises(TracetapError, match="not a publication"):
        hub.run("publish", NAME, "--tier", "public", "--out", tmp_path)


def test_a_replay_is_public_only_if_what_it_played_is(hub, tmp_path):
    (tmp_path / "azure.csv").write_text(AZURE)
    write_records(tmp_path / "captured.jsonl", [make_record(n, at_s=n / 100, output=2) for n in range(5)])
    with simulated_engine(tmp_path) as url:
        for data in ("azure.csv", "captured.jsonl"):
            tracetap("replay", tmp_path / data, "--target", url, "--out", tmp_path / f"run-{data[0]}")
            hub.add(tmp_path / f"run-{data[0]}", name=f"logs/{data}/chat/1")
            out = publish(hub, "public", name=f"logs/{data}/chat/1")
    assert [record["timing"]["e2e_ms"] > 0 for record in read("logs/azure.csv/chat/1", out)] == [True, True]
    assert not (out / "logs/captured.jsonl/chat/1/records.jsonl.zst").exists()


@pytest.mark.parametrize(
    "disguise",
    [
        {"flags": ["simulated_arrival"]},
        {"origin": "synthetic", "timing": {"e2e_ms": 5}},  # simulated from a capture, its manifest lost
    ],
)
def test_a_captured_request_is_never_public(hub, disguise):
    hub.add([make_record(0, origin="synthetic"), *(make_record(n, **disguise) for n in range(1, 6))])
    assert not list(publish(hub, "public").rglob("*.zst"))


def test_refusals(hub, tmp_path):
    def refused(tier, message):
        with pytest.raises(TracetapError, match=message):
            publish(hub, tier, "--no-text")
        assert not list(tmp_path.glob(f"{tier}/*"))

    card = hub.add([make_record()], "--no-filter")
    refused("internal", "is unfiltered")
    card |= {"filtered": True}
    (hub.root / NAME / "card.json").write_text(json.dumps(card | {"model_version": ""}))
    refused("internal", "incomplete: it lacks model_version")
    (hub.root / NAME / "card.json").write_text(json.dumps(card))
    refused("public", "under 5 requests")
    write_records(hub.root / NAME / "records.jsonl.zst", [make_record(1)])
    refused("registered", "does not match its card")

    talk = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    (tmp_path / "sharegpt.json").write_text(json.dumps({"conversation": talk}))
    hub.add(tmp_path / "sharegpt.json", "--replace")
    refused("registered", "its licence is unknown")
    (tmp_path / "lmsys.json").write_text(
        json.dumps({"conversation": talk, "conversation_id": "1", "model": "m"})
    )
    hub.add(tmp_path / "lmsys.json", "--replace")
    refused("internal", "LMSYS-Chat-1M, forbids it")
    with pytest.raises(TracetapError, match="--licence cannot change that"):
        hub.add(NAME, "--licence", "MIT", name="flows/a/b/c")


def test_a_simulated_outlier_stays_flagged_when_published(hub):
    hub.add(
        [make_record(0, origin="synthetic"), make_record(1, origin="synthetic", flags=["outlier_in_source"])]
    )
    assert list(map(is_flagged, read(NAME, publish(hub, "public")))) == [False, True]


def test_publishing_again_leaves_no_index_of_what_was_there_before(hub):
    hub.add([make_record(0, trace_id="SINCEERASED"), make_record(1)])
    out = publish(hub, "internal")
    tracetap("hub", "ls", "--hub", out)
    assert b"SINCEERASED" in (out / "index.sqlite").read_bytes()
    hub.add([make_record(1)], "--replace")
    assert b"SINCEERASED" not in all_bytes(publish(hub, "internal"))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("/home/mira/models/qwen3-8b.gguf", "qwen3-8b.gguf"),
        ("C:\\Users\\mira\\llama\\", "llama"),
        ("~mira/tuned", "tuned"),
        ("mira/weights.gguf", "weights.gguf"),
        ("/home/mira/Mira-tuned", "local"),
        ("/home/mira/.cache/hub/models--Qwen--Qwen3-8B/snapshots/0f3c", "Qwen/Qwen3-8B"),
        ("s3://mira/models/x", "x"),
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B"),
    ],
)
def test_a_model_loses_its_folders(given, shown):
    assert without_path(given) == shown


@pytest.mark.parametrize("tier", ["public", "registered"])
def test_publishing_lists_free_text_first_and_exposes_no_path(hub, tier):
    records = [chat(n, f"Question {n}", model="/srv/falcon/qwen3.gguf", scenario="code") for n in range(6)]
    hub.add(records, "--credit", "The platform team")
    command = ("publish", NAME, "--tier", tier, "--out", out := hub.folder / tier, "--no-text")
    listed = hub.run(*command, "--dry-run").stderr
    assert all(f'"{text}"' in listed for text in ("qwen3.gguf", "The platform team", "code", NAME))
    assert not list(out.iterdir())
    assert listed.splitlines()[:-1] == hub.run(*command).stderr.splitlines()[:-1]
    assert b"qwen3.gguf" in all_bytes(out)
    assert b"falcon" not in all_bytes(out)


def test_only_the_public_tier_is_readable_by_others(hub, request):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    write_records(hub.folder / "in.jsonl", [chat(n, f"Question {n}") for n in range(6)])
    tracetap("hub", "add", hub.folder / "in.jsonl", "--as", NAME, "--hub", hub.root)
    site = hub.folder / "site"
    tracetap("hub", "publish", NAME, "--tier", "public", "--out", site / "a", "--hub", hub.root)
    assert {path.stat().st_mode & 0o777 for path in [hub.root, *hub.root.rglob("*")]} == {0o750, 0o640}
    assert {path.stat().st_mode & 0o777 for path in [site, *site.rglob("*")]} == {0o755, 0o644}


def test_rm_removes_a_dataset_and_names_its_copies(hub):
    other = "flows/prod/chat/other"
    for name in (NAME, other):
        hub.add([chat(n, f"Question {n}") for n in range(6)], name=name)
    out = publish(hub, "internal", "--no-text")
    with pytest.raises(TracetapError, match="No dataset"):
        hub.run("rm", NAME, "flows/prod")
    assert hub.json("rm", NAME)["copies"] == [str(out / NAME)]
    assert hub.sql("select distinct dataset from requests") == [(other,)]
    assert not (hub.root / NAME).exists()
