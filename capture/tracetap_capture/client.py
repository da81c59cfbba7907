"""Who sent a request, from its headers. No header is ever stored as it is."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl

from tracetap_capture.exchange import Exchange
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_record.keys import Keys
from tracetap_record.record import Client

# What a User-Agent has before the version. Agents and wrappers come first: they also name the SDK under them.
_SDKS = {
    "codex": r"\bcodex(?:[_-][a-z_-]+| Desktop)?/",
    "opencode": "opencode/",
    "claude-cli": "claude-(?:cli|code)/",
    "openai-agents-python": "Agents/Python ",
    "openai-agents-node": "Agents/JavaScript ",
    "pydantic-ai": "pydantic-ai/",
    "qwen-code": "QwenCode/",
    "cline": r"\bCline/",
    "roo-code": "RooCode/",
    "kilo-code": "Kilo-Code/",
    "litellm": "litellm/",
    "vercel-ai": "ai-sdk/[a-z-]+/",
    "openai-python": "OpenAI/Python ",
    "openai-node": "OpenAI/JS ",
    "openai-go": "OpenAI/Go ",
    "openai-java": "OpenAI[A-Za-z]*/Java ",
    "anthropic-python": "Anthropic/Python ",
    "anthropic-node": "Anthropic/JS ",
    "anthropic-go": "Anthropic/Go ",
    "ollama-python": "ollama-python/",
    "ollama-js": "ollama-js/",
    "python-requests": "python-requests/",
    "python-httpx": "python-httpx2?/",
    "python-aiohttp": "aiohttp/",
    "python-urllib": "Python-urllib/",
    "go-http": "Go-http-client/",
    "okhttp": "okhttp/",
    "axios": "axios/",
    "curl": "curl/",
}
_SDK_PATTERNS = {
    name: re.compile(start + r"v?(\d{1,3}(?:\.\d{1,3}){0,2})\b", re.IGNORECASE)
    for name, start in _SDKS.items()
}
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_KEY_PARAMETERS = ("key", "api_key", "api-key", "apikey", "access_token")
_REGION = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,31}")
_MAX_AGENT_CHARS = 256


def describe_client(exchange: Exchange, user: str | None, keys: Keys, settings: SelectionSettings) -> Client:
    headers = exchange.request_headers
    region = headers.get(settings.region_header or "", "").strip()
    user = headers.get(settings.user_header or "", "").strip() or user
    key = next(iter(api_keys(exchange)), None)
    return {
        "region": region if _REGION.fullmatch(region) else settings.region,
        "sdk_version": _client_name(headers),
        "api_key_hash": keys.hash("api_key", key) if key else None,
        "user_hash": keys.hash("user", user) if user else None,
    }


def _client_name(headers: dict[str, str]) -> str | None:
    """The client's name. Codex also sends it in `originator`, which gateways do not replace."""
    name = sdk_version(headers.get("user-agent", "")[:_MAX_AGENT_CHARS])
    is_codex = headers.get("originator", "").lower().startswith("codex")
    return "codex" if is_codex and not (name or "").startswith("codex") else name


@lru_cache(maxsize=256)
def sdk_version(user_agent: str) -> str | None:
    for name, pattern in _SDK_PATTERNS.items():
        if found := pattern.search(user_agent):
            return f"{name}-{found[1]}"
    return None


def api_keys(exchange: Exchange) -> list[str]:
    """Every key that the request carries, without a scheme such as `Bearer`."""
    values = [exchange.request_headers.get(name, "").strip().rpartition(" ")[2] for name in _KEY_HEADERS]
    if exchange.query:
        values += [value for name, value in parse_qsl(exchange.query) if name.lower() in _KEY_PARAMETERS]
    return [value for value in values if value]
