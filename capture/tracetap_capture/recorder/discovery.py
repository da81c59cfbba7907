"""Finding out which engine the upstream is, from its info routes and from the replies that pass."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import orjson

from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.table import ADAPTERS, adapter_for, from_fingerprint
from tracetap_capture.recorder.fetch import fetch
from tracetap_capture.recorder.periodic import Periodic
from tracetap_capture.recorder.scraper import ScrapeError, choose_page, parse_page
from tracetap_record.fields import lookup
from tracetap_record.record import Record

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.5
RECHECK_S = 15
MIXED_ENGINES_S = 60  # Replies from two engines within this time mean that the upstream is a gateway.


@dataclass(frozen=True, slots=True)
class ProbeResult:
    engine: EngineInfo | None = None
    # It may be an engine that tracetap knows: its info routes need a key, or name a familiar owner.
    may_be_known: bool = False


def probe(
    url: str, api_key: str | None = None, name: str = "auto", ca_file: Path | None = None
) -> ProbeResult:
    """Ask the engine's info routes. Raises OSError if it does not answer."""
    answers: dict[str, Any] = {}
    statuses: dict[str, int] = {}

    def get(path: str) -> Any:
        if path not in answers:
            try:
                page = fetch(url + path, api_key, ca_file)
                statuses[path] = page.status
                answers[path] = orjson.loads(page.body) if page.status == 200 else None
            except (OSError, orjson.JSONDecodeError) as error:
                if isinstance(error, OSError) and (not answers or isinstance(error, TimeoutError)):
                    raise
                answers[path] = None
        return answers[path]

    adapters = ADAPTERS.values() if name == "auto" else [ADAPTERS[name]]
    engine = next(filter(None, (adapter.probe(get) for adapter in adapters)), None)
    needs_key = statuses.get("/v1/models") in (401, 403)
    return ProbeResult(engine, needs_key or any(adapter.served_models(get) for adapter in adapters))


def discover(url: str, api_key: str | None = None) -> EngineInfo | None:
    """Identify an engine once, with the settings on its metrics page. None if it is down or unknown."""
    url, engine = url.rstrip("/").removesuffix("/v1"), None
    with suppress(OSError, ScrapeError):
        found = probe(url, api_key)
        engine = found.engine
        if page := choose_page(url, engine, may_be_known=found.may_be_known):
            adapter, reading = parse_page(fetch(page.url, api_key), page.adapter)
            engine = engine or adapter.info()
            engine = replace(engine, settings=reading.settings | engine.settings)
    return engine


class EngineFinder:
    """Keeps track of the engine while engines start, stop and replace each other."""

    def __init__(self, url: str, api_key: str | None, name: str, ca_file: Path | None) -> None:
        self._target = (url, api_key, name, ca_file)
        self._declared = None if name == "auto" else ADAPTERS[name].info()
        self._probed: EngineInfo | None = None
        self._seen_in_replies: dict[
            str, tuple[float, EngineInfo]
        ] = {}  # by name: when a reply last identified it
        self.may_be_known = False
        self._is_down = False
        self._retry_s = FIRST_RETRY_S
        self.first_look = threading.Event()
        self.job = Periodic("engine discovery", self._look)

    @property
    def is_confirmed(self) -> bool:
        """Whether the upstream itself was identified. A reply alone may have come through a router."""
        return bool(self._probed or self._declared)

    @property
    def engine(self) -> EngineInfo | None:
        heard = self._one_seen_in_replies()
        asked = self._probed or self._declared
        if asked and heard and heard.name == asked.name:
            version, settings = asked.version or heard.version, heard.settings | asked.settings
            return replace(asked, version=version, settings=settings)
        return asked or heard

    def learn_from(self, record: Record, assumed: str | None) -> None:
        """Learn the engine from a record.

        A record that only repeats the `assumed` engine's name is ignored.
        """
        name = lookup(record, "engine.name")
        shown = from_fingerprint(lookup(record, "engine.fingerprint"))
        if not shown and name and name != assumed:
            shown = adapter_for(name).info()
        if shown and shown.name:
            is_news = shown != self._seen_in_replies.get(shown.name, (0, None))[1]
            self._seen_in_replies = self._seen_in_replies | {shown.name: (time.monotonic(), shown)}
            if is_news:
                self.job.hurry()
        elif lookup(record, "error.kind") in ("engine_unreachable", "engine_broke") and not self._is_down:
            self._is_down = True
            self.job.hurry()

    def _one_seen_in_replies(self) -> EngineInfo | None:
        latest = sorted(self._seen_in_replies.values(), key=lambda entry: entry[0], reverse=True)
        is_mixed = len(latest) > 1 and time.monotonic() - latest[1][0] < MIXED_ENGINES_S
        return latest[0][1] if latest and not is_mixed else None

    def _take(self, probed: EngineInfo | None) -> None:
        earlier, self._probed, self._is_down = self._probed, probed, False
        if earlier and (not probed or probed.name != earlier.name):
            self._seen_in_replies = {}
        if probed and (not earlier or (probed.name, probed.version) != (earlier.name, earlier.version)):
            log.info("The engine is %s, version %s.", probed.name, probed.version or "unknown")

    def _look(self) -> float:
        try:
            found = probe(*self._target)
            self.may_be_known = found.may_be_known
            self._take(probed := found.engine)
        except ConnectionRefusedError:
            self._is_down, self._retry_s, self._seen_in_replies = True, FIRST_RETRY_S, {}
            return FIRST_RETRY_S
        except OSError:  # It may only be busy, so keep what is known.
            probed = None
        finally:
            self.first_look.set()
        # An engine that is loading its model answers, but cannot be recognised yet.
        self._retry_s = FIRST_RETRY_S if probed else min(self._retry_s * 2, RECHECK_S)
        return RECHECK_S if probed else self._retry_s
