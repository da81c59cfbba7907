"""Sessions, sub-agents and users, from what agent clients send."""

import json

import pytest

from tests.support.exchanges import KEYS, answer, assistant, build, builder, exchange, user
from tracetap_capture.selection import LeftOut

COMPACTED = {"type": "compaction", "encrypted_content": "opaque"}


def ask(headers=None, using=None, text="Go", **fields):
    return build(exchange({"messages": [user(text)], **fields}, request_headers=headers or {}), using)


def claude(agent="", parent="", session="s"):
    prefix = "x-claude-code"
    return {f"{prefix}-session-id": session, f"{prefix}-agent-id": agent, f"{prefix}-parent-agent-id": parent}


def codex(thread, parent="", session="s"):
    return {"session-id": session, "thread-id": thread, "x-codex-parent-thread-id": parent}


def opencode(session, parent=""):
    return {"x-session-id": session, "x-opencode-session-id": session, "x-parent-session-id": parent}


@pytest.mark.parametrize(
    "family",
    [
        [claude(), claude("a"), claude("b", "a")],
        [codex("s"), codex("a", "s"), codex("b", "a")],
        [opencode("s"), opencode("a", "s"), opencode("b", "a")],
        [
            {"x-dynamo-session-id": own, "x-dynamo-parent-session-id": up}
            for own, up in (("s", ""), "as", "ba")
        ],
    ],
    ids=["claude", "codex", "opencode", "dynamo"],
)
def test_each_sub_agent_names_its_parent(family):
    root, child, grandchild = records = [ask(headers) for headers in family]
    assert len({record["session_id"] for record in records}) == 3
    assert (root["session_id"], root.get("parent_session_id")) == (KEYS.hash("session", "s"), None)
    assert child["parent_session_id"] == root["session_id"]
    assert grandchild["parent_session_id"] == child["session_id"]
    assert ask(family[0], text="A summary of the work so far")["session_id"] == root["session_id"]


def test_sampling_keeps_sub_agents_with_their_parent():
    ours, outcomes = builder(sample_rate=0.5), set()
    for n in range(20):
        family = [opencode(f"s{n}"), opencode(f"a{n}", f"s{n}"), opencode(f"b{n}", f"a{n}")]
        outcomes.add(sum(isinstance(ask(headers, ours), LeftOut) for headers in family))
    assert outcomes == {0, 3}


def test_the_operators_header_comes_first():
    record = ask(codex("t") | {"x-chat": "mine"}, builder(session_header="x-chat"))
    assert record["session_id"] == KEYS.hash("session", "mine")


def test_ids_in_the_body_survive_a_gateway():
    record = ask(client_metadata={"thread_id": "a", "session_id": "s", "x-codex-parent-thread-id": "s"})
    assert (record["session_id"], record["parent_session_id"]) == tuple(KEYS.hash("session", n) for n in "as")


@pytest.mark.parametrize(
    "form",
    [
        json.dumps({"device_id": "d" * 64, "account_uuid": "", "session_id": "%s"}),
        f"user_{'d' * 64}_account__session_%s",
    ],
)
def test_one_developer_is_one_user(form):
    for session in ("s1", "s2"):
        record = ask(metadata={"user_id": form % session})
        assert record["client"]["user_hash"] == KEYS.hash("user", "d" * 64)
        assert record["session_id"] == KEYS.hash("session", session)


@pytest.mark.parametrize(
    ("agent", "name"),
    [
        ("codex_exec/0.177.3 (Debian 12.0.0; x86_64) unknown (codex_exec; 0.177.3)", "codex-0.177.3"),
        ("codex_cli_rs/0.46.0 (Mac OS)", "codex-0.46.0"),
        ("opencode/1.19.5 ai-sdk/provider-utils/4.0.23 runtime/bun/1.4.4", "opencode-1.19.5"),
        ("Agents/Python 0.30.0", "openai-agents-python-0.30.0"),
        ("pydantic-ai/2.84.0", "pydantic-ai-2.84.0"),
        ("claude-cli/2.1.150 (external, sdk-cli)", "claude-cli-2.1.150"),
    ],
)
def test_agents_are_named(agent, name):
    assert ask({"user-agent": agent})["client"]["sdk_version"] == name


def test_a_moving_cache_mark_keeps_the_session_on_another_replica():
    def marked(text):
        return user([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])

    first = ask(using=builder(), messages=[marked("Plan")])
    second = ask(using=builder(), messages=[user("Plan"), assistant("Hello."), marked("More")])
    assert first["session_id"] == second["session_id"]


@pytest.mark.parametrize(
    ("path", "first", "reply", "second"),
    [
        ("/v1/responses", {"input": "a"}, {"id": "r"}, {"input": "b", "previous_response_id": "r"}),
        (
            "/v1/messages",
            {"messages": [user("a")], "thread": {"type": "create"}},
            {"id": "r"},
            {"messages": [user("b")], "thread": {"type": "continue", "previous_message_id": "r"}},
        ),
        (
            "/api/generate",
            {"prompt": "a"},
            {"done": True, "context": [1, 2]},
            {"prompt": "b", "context": [1, 2]},
        ),
    ],
)
@pytest.mark.parametrize("headers", [{}, {"x-session-id": "only in the first turn"}])
def test_a_request_with_only_its_new_turn_stays_in_its_session(path, first, reply, second, headers):
    one, two = (
        build(exchange(first, reply, path=path, request_headers=headers)),
        build(exchange(second, path=path)),
    )
    assert (two["session_id"], two["previous_reply_id"]) == (one["session_id"], one["reply_id"])
    assert "partial_history" in set(two["flags"]) - set(one["flags"])


def test_a_session_outlasts_a_compaction_without_any_header():
    reply = {"object": "response.compaction", "output": [{"type": "message", **user("Go")}, COMPACTED]}
    compaction = build(exchange({"input": "A long story"}, reply, path="/v1/responses/compact"))
    after = build(exchange({"input": [COMPACTED, user("And then?")]}, path="/v1/responses"))
    assert (compaction["compaction"], compaction["flags"], compaction["completion"]["content"]) == (
        True,
        [],
        None,
    )
    assert (after["session_id"], after.get("compaction")) == (compaction["session_id"], None)


def test_codexs_turn_metadata_marks_a_compaction_and_is_not_stored():
    record = ask({"x-codex-turn-metadata": '{"request_kind":"compaction","workspaces":{"/srv/plum":{}}}'})
    assert record["compaction"] is True
    assert "plum" not in json.dumps(record)


def test_a_long_conversation_that_opened_like_another_keeps_its_own_session():
    ours, history, sessions = builder(), [], set()
    other = ask(using=ours, text="0" * 999)["session_id"]
    for turn in range(12):
        history.append(user(str(turn) * 999))
        reply = f"Answer {turn}. " * 99
        sessions.add(build(exchange({"messages": history}, answer(reply)), ours)["session_id"])
        history.append(assistant(reply.strip()))
    assert len(sessions) == 1
    assert other not in sessions
