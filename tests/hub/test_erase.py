import pandas
import pytest

from tests.support.hubs import NAME, all_bytes, chat
from tracetap_hub import erase
from tracetap_hub.erase import erase_from_hub, is_hub
from tracetap_store.data import read
from tracetap_store.erase import Erasure

ONLY_BOB = "samples/bob/chat/2026-03-02"


def is_bobs(record):
    return record["client"]["user_hash"] == "hash-of-bob"


def erased(hub, apply):
    erase_from_hub(hub.root, is_bobs, apply, erasure := Erasure())
    return erasure


@pytest.fixture
def copied(hub, tmp_path):
    bobs = [chat(n, "BOBWORD", user="bob", prompt=900, trace_id="BOBTRACE", model="BOBMODEL") for n in (0, 2)]
    bobs[1]["scenario"] = "code"
    hub.add([*bobs, chat(1, "Hello"), chat(3, "Good day")])
    for form in ("jsonl", "parquet", "vidur"):
        hub.run("export", NAME, "--format", form, "--out", tmp_path / "copies" / form)
    return hub


def test_erasure_reaches_datasets_cards_index_and_exports(copied, tmp_path):
    hub, copies = copied, tmp_path / "copies"
    hub.add([record for record in hub.records() if is_bobs(record)], name=ONLY_BOB)
    hub.run("publish", NAME, "--tier", "registered", "--no-text", "--out", tmp_path / "published")
    others, before = [record for record in hub.records() if not is_bobs(record)], all_bytes(tmp_path)
    assert is_hub(hub.root)
    assert not is_hub(copies)

    planned = erased(hub, apply=False)
    assert all_bytes(tmp_path) == before
    places = (hub.root / NAME, hub.root / ONLY_BOB, copies / "jsonl", copies / "parquet")
    assert planned.counts == dict.fromkeys(map(str, places), 2)
    assert set(planned.unchanged) == {str(copies / "vidur"), str(tmp_path / "published" / NAME)}

    assert erased(hub, apply=True) == planned
    assert hub.records() == list(read(copies / "jsonl")) == list(read(copies / "parquet")) == others
    assert list(pandas.read_parquet(copies / "parquet").prompt_tokens) == [100, 100]
    assert b"BOB" not in all_bytes(hub.root)
    assert [(row["name"], row["requests"], row["mean_input"]) for row in hub.json("ls")] == [(NAME, 2, 100)]
    assert hub.run("check").exit_code == 0


def test_after_a_kill_the_same_command_finishes_and_still_lists_the_rest(copied, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(erase, "_erase_from_copy", killed)
        with pytest.raises(KeyboardInterrupt):
            erased(copied, apply=True)
    (tmp_path / "copies/.jsonl.4242.tmp").write_text("BOBWORD")
    (tmp_path / "copies/parquet").rename(tmp_path / "moved")
    again = erased(copied, apply=True)
    assert again.counts == {str(tmp_path / "copies/jsonl"): 2}
    assert "moved or deleted" in again.unchanged[str(tmp_path / "copies/parquet")]
    assert str(tmp_path / "copies/vidur") in again.unchanged
    assert b"BOB" not in all_bytes(tmp_path / "copies")
