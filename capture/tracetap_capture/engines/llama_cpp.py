"""llama.cpp's server: prefill, decode and cached tokens in the reply's `timings`, and no queue time."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from tracetap_capture.counts import count
from tracetap_capture.engines.abilities import WIDER_SAMPLING, Abilities, Post, count_by_usage
from tracetap_capture.engines.adapter import Adapter, EngineInfo, EngineReply, Figures, Get
from tracetap_capture.engines.series import MetricSeries
from tracetap_record.record import Message
from tracetap_record.values import dig, known, label, millis

_BUILD = re.compile(r"b\d+-(?:[0-9a-f]{7,40}|unknown)")


def _count_by_template(post: Post, model: str, messages: list[Message]) -> Any:
    prompt = (post("/apply-template", {"model": model, "messages": messages}) or {}).get("prompt")
    reply = post("/tokenize", {"model": model, "content": prompt, "add_special": True}) if prompt else None
    return len((reply or {}).get("tokens") or ()) or None


class LlamaCpp(Adapter):
    name = "llama.cpp"
    aliases = ("llamacpp", "llama-cpp", "llama_cpp")
    owner = "llamacpp"
    reply_fields = ("timings",)
    # Usage is not asked for: `timings` come anyway, and would move to the event that the proxy hides.
    abilities = Abilities(
        # Never with a grammar, and so not with tools either: the server aborts when `ignore_eos` makes it
        # sample past a grammar's end.
        forced_length_apis=frozenset({"chat", "completions", "responses"}),
        has_min_tokens=False,
        keeps_connections=False,  # It promises keep-alive, and then closes after every stream.
        priority_sign=None,
        checks_model=False,
        sampling=WIDER_SAMPLING,
        field_names={
            "repetition_penalty": "repeat_penalty",
            "thinking_token_budget": "thinking_budget_tokens",
            "grammar": "grammar",
        },
        counters=(_count_by_template, count_by_usage),
    )
    series = MetricSeries(
        {
            "running": ["llamacpp:requests_processing"],
            "waiting": ["llamacpp:requests_deferred"],
            # It has no request counter, so records get no window. This counter is read to detect restarts.
            "output_tokens": ["llamacpp:tokens_predicted_total"],
        },
        start_time_header="process-start-time-unix",
    )
    fix_hints: ClassVar[Mapping[str, str]] = {"load": "Start llama-server with --metrics."}

    def probe(self, get: Get) -> EngineInfo | None:
        if not (models := self.served_models(get)):
            return None
        props = get("/props")
        file_name = label(re.split(r"[/\\]", str(dig(props, "model_path") or ""))[-1])
        slots = count(dig(props, "total_slots"))
        context = count(dig(props, "default_generation_settings", "n_ctx"))
        return self.info(
            label(dig(props, "build_info")),
            # With several slots, /props does not say whether they share this context or each have their own.
            settings=known(slots=slots, context_tokens=context, kv_tokens=context if slots == 1 else None),
            # A router lists several models, and its /props describes none of them.
            models={model["id"]: file_name if len(models) == 1 else None for model in models},
        )

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        return self.info(fingerprint) if _BUILD.fullmatch(fingerprint) else None

    def matches_reply(self, reply: EngineReply) -> bool:
        has_timings = dig(reply.extras, "timings", "prompt_ms") is not None
        return has_timings or reply.exchange.reply_headers.get("server") == "llama.cpp"

    def read_reply(self, reply: EngineReply) -> Figures:
        timings = reply.extras.get("timings")
        prefill_ms, decode_ms = millis(dig(timings, "prompt_ms")), millis(dig(timings, "predicted_ms"))
        cached, computed = count(dig(timings, "cache_n")), count(dig(timings, "prompt_n"))
        total_ms = reply.exchange.ended_s * 1000 - reply.sent_ms
        return Figures(
            queue_delay_ms=reply.wait_ms(prefill_ms, decode_ms, total_ms),
            prefill_dur_ms=prefill_ms,
            decode_dur_ms=decode_ms,
            derived=("queue_delay_ms",),
            # `prompt_n` leaves out the cached tokens, so without `cache_n` the prompt's size is unknown.
            prompt_tokens=None if cached is None or computed is None else cached + computed,
            completion_tokens=count(dig(timings, "predicted_n")),
            cached_tokens=cached,
        )
