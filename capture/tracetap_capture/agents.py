"""The session, the parent session and the user, as agent clients name them in headers and in the body."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tracetap_capture.dialects import ParsedRequest
from tracetap_capture.dialects.untrusted_json import json_object, string


class SessionNames(NamedTuple):
    """As the client sent them, before hashing."""

    session: str
    parent: str | None = None
    root: str | None = None  # The session at the top of the tree of sub-agents, if the client says.


# The headers for a session, its parent and its root. The first row whose session header was sent is used.
_SESSION_HEADERS = (
    ("x-dynamo-session-id", "x-dynamo-parent-session-id", ""),
    ("thread-id", "x-codex-parent-thread-id", "session-id"),  # Codex
    ("x-opencode-session-id", "x-opencode-parent-session-id", ""),
    ("x-deepseek-harness-session-id", "x-deepseek-harness-parent-session-id", ""),
    ("x-session-id", "x-parent-session-id", ""),
    ("x-session-affinity", "x-parent-session-id", ""),
    ("session-id", "x-codex-parent-thread-id", ""),
    ("session_id", "x-codex-parent-thread-id", ""),  # older Codex
)
_OLD_CLAUDE_CODE_USER = re.compile(
    r"user_(?P<device_id>[0-9a-f]{16,64})_account_(?P<account_uuid>[0-9a-f-]*)_session_(?P<session_id>[\w-]+)"
)


def session_names(
    headers: Mapping[str, str], request: ParsedRequest, session_header: str
) -> SessionNames | None:
    """None if the client names no session. The operator's `session_header` comes first."""
    sent = _sent_fields(headers, request)
    names = _claude_code_names(sent, request) or next(
        (
            SessionNames(sent[own], sent.get(up), sent.get(top))
            for own, up, top in _SESSION_HEADERS
            if own in sent
        ),
        None,
    )
    if (chosen := sent.get(session_header)) and (names is None or chosen not in (names.session, names.root)):
        names = SessionNames(chosen)
    if names is None:
        return SessionNames(request.conversation_id) if request.conversation_id else None
    parent = names.parent or sent.get("x-parent-session-id")
    return names._replace(parent=parent or (names.root if "x-openai-subagent" in sent else None))


def user_name(request: ParsedRequest) -> str | None:
    """An id that is the same in all of one person's sessions: their account, or else their machine."""
    ids = _claude_code_ids(request)
    installation = string(request.client_metadata.get("x-codex-installation-id"))
    return ids.get("account_uuid") or ids.get("device_id") or request.user or installation


def is_compaction(headers: Mapping[str, str], request: ParsedRequest) -> bool:
    """Whether the request asks for a summary that will replace the agent's history."""
    name = "x-codex-turn-metadata"  # It also holds the workspace's path and git remote: never store it.
    turn = headers.get(name) or request.client_metadata.get(name)
    return (
        request.is_compaction
        or json_object(turn).get("request_kind") == "compaction"
        or headers.get("x-deepseek-harness-compact") == "1"
    )


def _sent_fields(headers: Mapping[str, str], request: ParsedRequest) -> dict[str, str]:
    """The fields that Codex repeats in the body, where they survive a gateway that drops headers."""
    repeated = {name.replace("_", "-"): value for name, value in request.client_metadata.items()}
    fields = (*repeated.items(), *headers.items())
    return {name: text for name, value in fields if isinstance(value, str) and (text := value.strip())}


def _claude_code_names(sent: Mapping[str, str], request: ParsedRequest) -> SessionNames | None:
    """A sub-agent has the session id of the main agent, and an agent id that is unique only within it."""
    root = sent.get("x-claude-code-session-id") or _claude_code_ids(request).get("session_id")
    agent, parent = sent.get("x-claude-code-agent-id"), sent.get("x-claude-code-parent-agent-id")
    if not root or agent in (None, root):
        return SessionNames(root) if root else None
    return SessionNames(f"{root}/{agent}", root if parent in (None, root) else f"{root}/{parent}", root)


def _claude_code_ids(request: ParsedRequest) -> dict[str, str]:
    """Claude Code packs the ids of the device, the account and the session into `metadata.user_id`."""
    user = request.user or ""
    if found := _OLD_CLAUDE_CODE_USER.fullmatch(user):
        return found.groupdict()
    ids = json_object(user) if user.startswith("{") else {}
    return {name: value for name, value in ids.items() if isinstance(value, str)}
