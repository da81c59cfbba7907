"""Codex CLI and OpenCode through a real sidecar."""

import json

import pytest

from tests.support.agent_clients import SUBTASK, run_codex, run_opencode, scripted_engine
from tests.support.servers import sidecar


def identity(call):
    return (
        call["id"],
        call.get("namespace"),
        call["function"]["name"],
        json.loads(call["function"]["arguments"]),
    )


@pytest.mark.full
@pytest.mark.parametrize(("name", "run"), [("codex", run_codex), ("opencode", run_opencode)])
def test_a_run_is_one_session_with_its_sub_agent_and_its_calls_paired(tmp_path, name, run):
    with scripted_engine() as engine, sidecar(tmp_path / "tap", engine) as tap:
        run(tmp_path / "home", tap.url, engine)
        records = tap.stop()
    main = [record for record in records if not record.get("parent_session_id")]
    (child,) = (record for record in records if record.get("parent_session_id"))
    assert {record["session_id"] for record in main} == {child["parent_session_id"]} != {child["session_id"]}
    assert SUBTASK in json.dumps(child["messages"])
    for record in records:
        assert record["client"]["sdk_version"].startswith(f"{name}-")
        assert (record["flags"], record["completion"]["usage"]["total_tokens"]) == ([], 11)
    assert len({record["client"]["user_hash"] for record in records}) == 1

    asked = [call for record in main for call in record["completion"]["tool_calls"] or ()]
    history = main[-1]["messages"]
    results = {
        message["tool_call_id"]: message["content"] for message in history if message["role"] == "tool"
    }
    assert len(asked) >= 2
    repeated = [call for message in history for call in message.get("tool_calls", ())]
    assert list(map(identity, repeated)) == list(map(identity, asked))
    assert list(results) == [call["id"] for call in asked]
    assert "plums: 7" in results[asked[0]["id"]]

    earlier, later = (record["prefix"]["hashes"] for record in main[-2:])
    assert later[: len(earlier) - 1] == earlier[:-1] != []
