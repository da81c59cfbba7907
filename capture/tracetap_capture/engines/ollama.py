"""Ollama: durations in nanoseconds on its native routes, and none on `/v1`."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tracetap_capture.counts import count
from tracetap_capture.engines.abilities import Abilities, count_by_usage
from tracetap_capture.engines.adapter import Adapter, EngineInfo, EngineReply, Figures, Get
from tracetap_capture.engines.asks import Asks
from tracetap_record.values import dig, label, millis

_DIGEST_CHARS = 12  # as `ollama list` prints it
_MS_PER_NS = 1e-6


class Ollama(Adapter):
    name = "ollama"
    keeps_billing_line = True
    asks = Asks(usage=True)
    reply_fields = (
        *("total_duration", "load_duration", "prompt_eval_duration", "eval_duration"),
        *("prompt_eval_count", "eval_count"),
    )
    abilities = Abilities(
        forced_length_apis=frozenset(),
        priority_sign=None,
        counters=(count_by_usage,),
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "timings": "Have clients use /api/chat or /api/generate: Ollama's /v1 routes carry no timings."
    }
    doctor_note = "Ollama reports timings on /api/chat and /api/generate only, and none on its /v1 routes."

    def probe(self, get: Get) -> EngineInfo | None:
        version = label(dig(get("/api/version"), "version"))
        listing = dig(get("/api/tags"), "models") if version else None
        if not isinstance(listing, list):
            return None
        models: dict[str, str | None] = {}
        for entry in listing:
            if isinstance(name := dig(entry, "name"), str):
                digest = (label(dig(entry, "digest")) or "").removeprefix("sha256:")[:_DIGEST_CHARS]
                models[name.removesuffix(":latest")] = models[name] = digest or None
        return self.info(version, models=models)

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        return self.info() if fingerprint == "fp_ollama" else None

    def matches_reply(self, reply: EngineReply) -> bool:
        return "total_duration" in reply.extras

    def read_reply(self, reply: EngineReply) -> Figures:
        total_ms, prefill_ms, decode_ms = (
            millis(reply.extras.get(key), _MS_PER_NS)
            for key in ("total_duration", "prompt_eval_duration", "eval_duration")
        )
        return Figures(
            # This includes the wait for a slot and the time to load the model.
            queue_delay_ms=reply.wait_ms(prefill_ms, decode_ms, total_ms),
            prefill_dur_ms=prefill_ms,
            decode_dur_ms=decode_ms,
            derived=("queue_delay_ms",),
            prompt_tokens=count(reply.extras.get("prompt_eval_count")),
            completion_tokens=count(reply.extras.get("eval_count")),
        )

    def cached_tokens(self, reply: EngineReply, reported: int | None) -> int | None:
        return reported or None  # /v1/responses always says 0.

    def doctor_request(self, max_tokens: int) -> tuple[str, dict[str, Any]]:
        return "/api/chat", {"options": {"num_predict": max_tokens}}
