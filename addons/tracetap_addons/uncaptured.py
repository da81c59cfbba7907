"""Naming the routes that the engine served but tracetap does not capture, so that their load is counted."""

import re

from tracetap_record.routes import is_captured

MAX_NAMES = 50
MAX_SEGMENTS = 3
OTHER = "other"

_WORD = re.compile(r"v\d{1,2}[a-z]{0,8}\d?|[A-Za-z][a-z]{0,15}(?:[A-Z_:-][A-Za-z][a-z]{0,15}){0,4}")
# These run no model. Agents call some of them on every turn.
_NO_LOAD = re.compile(
    r"/(?:(?:de)?tokenize|count_tokens|input_tokens|apply-template|api/show|cancel|ping)/?\Z"
)


class UncapturedRoutes:
    """Each name becomes a metric's label, so their number is limited and ids are removed from them."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def name(self, method: str, path: str, status: int) -> str | None:
        """Such as `POST /v1/audio/speech`. None for a captured route, and for one that runs no model."""
        if status == 101:
            method = "WebSocket"
        elif method != "POST" or status >= 300 or is_captured(method, path) or _NO_LOAD.search(path):
            return None
        segments = path.strip("/").rsplit("/", MAX_SEGMENTS)[-MAX_SEGMENTS:]
        name = f"{method} /" + "/".join(one if _WORD.fullmatch(one) or not one else "*" for one in segments)
        if len(self._names) < MAX_NAMES:
            self._names.add(name)
        return name if name in self._names else OTHER
