"""Inspecting a target before the run, so that a dead server or a wrong model is reported at once."""

import os
import ssl
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.abilities import Abilities
from tracetap_capture.engines.table import abilities_of
from tracetap_capture.recorder.discovery import discover
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_lab.replay.apis import WRITERS, Writer
from tracetap_lab.replay.apis.draft import Draft
from tracetap_lab.replay.orders import Address
from tracetap_record.errors import TracetapError
from tracetap_record.record import Message

KEY_VARIABLE = "TRACETAP_TARGET_API_KEY"
_TIMEOUT = httpx.Timeout(120, connect=10)  # A first reply may have to load the model.
_LISTING_TIMEOUT_S = 20
_ROUTE_ENDINGS = (*(ending for writer in WRITERS for ending in writer.api.endings), "/v1")  # often pasted in
# A sidecar in front of the target should not count our probes as traffic.
_DO_NOT_RECORD = {SelectionSettings.model_fields["opt_out_header"].default: "record"}
MISSING_ROUTE_STATUSES = (404, 405, 501)


@dataclass(frozen=True, slots=True)
class Template:
    """Tokens that the chat template adds. The defaults are typical, for when they cannot be measured."""

    plain: int = 8  # around one user message
    with_system: int = 13  # around a system and a user message
    turn: int = 10  # for each further assistant and user message


@dataclass(slots=True)
class Target:
    url: str
    address: Address
    headers: dict[str, str] = field(repr=False)  # of every request
    engine: EngineInfo | None = None
    abilities: Abilities = field(default_factory=Abilities)
    models: list[str] = field(default_factory=list)  # empty if it lists none
    context_tokens: int | None = None
    missing_paths: set[str] = field(default_factory=set)  # APIs that were tried, and that it lacks

    def head(self, path: str, extra_headers: dict[str, str], body_bytes: int) -> bytes:
        parts = urlsplit(self.url)
        lines = [f"POST {quote(parts.path, '/%')}{path} HTTP/1.1", f"host: {parts.netloc}"]
        headers = self.headers | extra_headers | {"content-length": str(body_bytes)}
        return "\r\n".join(
            [*lines, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
        ).encode()

    def ask(self, path: str, body: dict[str, Any] | None = None) -> httpx.Response:
        """GET, or POST if there is a body. Like the sender, it uses no proxy and follows no redirect."""
        try:
            return httpx.request(
                "GET" if body is None else "POST",
                self.url + path,
                json=body,
                headers=self.headers | _DO_NOT_RECORD,
                timeout=_LISTING_TIMEOUT_S if body is None else _TIMEOUT,
                trust_env=False,
                verify=self.address.is_tls and ssl.create_default_context(),  # as the sender trusts
            )
        except httpx.HTTPError as error:
            cause = "no answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
            raise TracetapError(
                f"Cannot reach the target {self.url} ({cause}). Start the engine, or correct --target."
            ) from None

    def ask_json(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any] | None:
        return _object(self.ask(path, body))

    def try_request(self, writer: Writer, model: str) -> httpx.Response:
        """Ask for one token."""
        draft = Draft(model, [{"role": "user", "content": "one"}], {"max_tokens": 1})
        return self.ask(writer.path, writer.write(draft))

    def check_api(self, writer: Writer, model: str) -> None:
        """Test whether the target has an API.

        The engine's name is not enough: versions and gateways differ.
        """
        if self.try_request(writer, model).status_code in MISSING_ROUTE_STATUSES:
            self.missing_paths.add(writer.path)

    def measure_template(self, model: str) -> Template:
        system, user, reply = (Message(role=role, content="one") for role in ("system", "user", "assistant"))
        for count in self.abilities.counters:
            if isinstance(plain := count(self.ask_json, model, [user]), int):
                with_system = count(self.ask_json, model, [system, user]) or plain + 1
                longer = count(self.ask_json, model, [user, reply, user]) or plain + 2 + Template().turn
                return Template(plain - 1, with_system - 2, longer - plain - 2)
        return Template()


def inspect_target(url: str) -> Target:
    target = _parse(url)
    listing = target.ask("/v1/models")
    if listing.status_code in (401, 403):
        fix = (
            "holds a key that it refuses" if "authorization" in target.headers else "should hold its API key"
        )
        raise TracetapError(f"{target.url} answers {listing.status_code}. {KEY_VARIABLE} {fix}.")
    if listing.status_code in (502, 503, 504):
        raise TracetapError(f"{target.url} answers {listing.status_code}. Wait until its engine is up.")
    entries = (_object(listing) or {}).get("data")
    entries = [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []
    target.models = [entry["id"] for entry in entries if isinstance(entry.get("id"), str)]
    target.engine = engine = discover(target.url, _api_key())
    target.abilities = abilities_of(engine)
    target.address = replace(target.address, keeps_connections=target.abilities.keeps_connections)
    contexts = [entry.get("max_model_len") for entry in entries]
    contexts.append(engine and engine.settings.get("context_tokens"))
    target.context_tokens = max((tokens for tokens in contexts if isinstance(tokens, int)), default=None)
    return target


def _parse(url: str) -> Target:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        port = parts.port or (443 if parts.scheme == "https" else 80)
        httpx.URL(parts.geturl())
    except (ValueError, httpx.InvalidURL):
        parts = None
    if not parts or parts.scheme not in ("http", "https") or not parts.hostname:
        raise TracetapError("Bad --target: it should be an http or https URL, such as http://127.0.0.1:8000.")
    if parts.username or parts.password or parts.query:
        raise TracetapError(f"--target should hold no password or query. Put a key in {KEY_VARIABLE}.")
    path = parts.path.rstrip("/")
    for ending in _ROUTE_ENDINGS:
        path = path.removesuffix(ending)
    headers = {"content-type": "application/json", "user-agent": "tracetap-replay"}
    if key := _api_key():
        headers["authorization"] = f"Bearer {key}"
    address = Address(parts.hostname, port, is_tls=parts.scheme == "https")
    return Target(f"{parts.scheme}://{parts.netloc}{path}", address, headers)


def _api_key() -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise TracetapError(
            f"{KEY_VARIABLE} holds a character that is not allowed in a header. Set it to the key alone."
        )
    return key or None


def _object(reply: httpx.Response) -> dict[str, Any] | None:
    try:
        value = reply.json() if reply.is_success else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
