"""Which requests are captured. The proxy imports this, so it imports nothing."""

# By the end of the path, since gateways put prefixes such as /openai before it.
_BY_ENDING = {
    "/v1/chat/completions": "chat",
    "/v1/completions": "completions",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/embeddings": "embeddings",
    "/api/chat": "ollama",
    "/api/generate": "ollama",
}
# llama.cpp serves these without /v1 too.
_EXACT = {"/chat/completions": "chat", "/responses": "responses", **_BY_ENDING}


def api_of(path: str) -> str | None:
    """The API dialect that a path without its query speaks."""
    path = path.rstrip("/")
    return _EXACT.get(path) or next((api for end, api in _BY_ENDING.items() if path.endswith(end)), None)


def is_captured(method: str, path: str) -> bool:
    return method == "POST" and api_of(path) is not None
