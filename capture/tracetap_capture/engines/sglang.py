"""SGLang: timings in a choice's `meta_info` if the client asked for it, and otherwise in a tree of spans.

SGLang's own time to first token is when its HTTP server first heard from the scheduler. For a reply that
is not streamed, that can be 50 tokens late. The end of prefill is used instead.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tracetap_capture.counts import count
from tracetap_capture.engines.abilities import (
    WIDER_SAMPLING,
    Abilities,
    count_by_tokenize,
    count_by_usage,
)
from tracetap_capture.engines.adapter import (
    Adapter,
    EngineInfo,
    EngineReply,
    Figures,
    Get,
    Role,
    Split,
    elapsed_ms,
)
from tracetap_capture.engines.asks import Asks
from tracetap_capture.engines.series import MetricSeries, Sample, gauge_settings
from tracetap_capture.engines.spans import EngineSpan
from tracetap_record.values import dig, known, label, millis

_QUEUE_SPAN, _PREFILL_SPAN = "prefill_waiting", "prefill_forward"
# A decode worker's own `decode_transferred` span is not used, because it includes the remote prefill.
_TRANSFER_SPAN, _DECODE_QUEUE_SPAN = "prefill_transfer_kv_cache", "decode_waiting"
_STAGES = (_QUEUE_SPAN, _PREFILL_SPAN, _TRANSFER_SPAN, _DECODE_QUEUE_SPAN)
_ROLES: dict[str, Role] = {"prefill": "prefill", "decode": "decode"}
_MEDIA_COUNTS = ("image_tokens", "audio_tokens", "video_tokens")
_GAUGE_SETTINGS = {"sglang:page_size": "block_size", "sglang:max_total_num_tokens": "kv_tokens"}


def _cache_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    return gauge_settings(samples, _GAUGE_SETTINGS)


class Sglang(Adapter):
    name = owner = "sglang"
    keeps_billing_line = True
    asks = Asks(usage=True)
    request_fields = ("bootstrap_room",)
    reply_fields = ("sglext", "meta_info")
    sends_spans = True
    abilities = Abilities(
        # No `forces_length_with_tools`: for some models any tool brings a grammar, whose end ends the reply.
        priority_sign=-1,
        has_cache_salt=True,
        checks_model=False,
        sampling=WIDER_SAMPLING,
        field_names={"grammar": "ebnf", "regex": "regex"},
        counters=(count_by_tokenize, count_by_usage),
    )
    series = MetricSeries(
        {
            "running": ["sglang:num_running_reqs"],
            "waiting": ["sglang:num_queue_reqs"],
            "kv_cache_usage": ["sglang:token_usage"],
            "queue_delay_ms": ["sglang:queue_time_seconds"],
            "prefill_dur_ms": [f"sglang:per_stage_req_latency_seconds {_PREFILL_SPAN}"],
            # The queue histogram counts a request when it is scheduled, not when it finishes.
            "finished": ["sglang:num_requests_total"],
        },
        cache_counters=[("sglang:cached_tokens_total", "sglang:prompt_tokens_total")],
        omits_zero_cached=True,
        config=list(_GAUGE_SETTINGS),
        settings=_cache_settings,
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "spans": "start SGLang with --enable-trace --otlp-traces-endpoint http://{otlp}/v1/traces, "
        "SGLANG_TRACE_LEVEL=1 and OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        "cached_tokens": "Start SGLang with --enable-cache-report.",
        "load": "Start SGLang with --enable-metrics --decode-log-interval 1.",
    }

    def probe(self, get: Get) -> EngineInfo | None:
        if not (models := self.served_models(get)):
            return None
        server = get("/server_info") or get("/get_server_info")
        no_cache = dig(server, "disable_radix_cache")
        model_info = get("/model_info") or get("/get_model_info")
        snapshot = _weights(model_info) or label(dig(server, "revision"))
        mode = dig(model_info, "disaggregation_mode") or dig(server, "disaggregation_mode")
        reports_cached = dig(server, "enable_cache_report")
        slots = dig(server, "internal_states", 0, "effective_max_running_requests_per_dp")
        ranks = count(dig(server, "dp_size")) or 1
        return self.info(
            label(dig(server, "version")),
            scheduler=label(dig(server, "schedule_policy")),
            priority_sign=1 if dig(server, "schedule_low_priority_values_first") else None,
            role=_ROLES.get(str(mode)),
            reports_cached=reports_cached if isinstance(reports_cached, bool) else None,
            settings=known(
                prefix_cache=not no_cache if isinstance(no_cache, bool) else None,
                block_size=count(dig(server, "page_size")),
                kv_tokens=count(dig(server, "max_total_num_tokens")),
                tensor_parallel=count(dig(server, "tp_size")),
                data_parallel=ranks if ranks > 1 else None,
                slots=count(slots) or count(dig(server, "max_running_requests")),
                token_budget=count(dig(server, "chunked_prefill_size")),
            ),
            models={model["id"]: None if model.get("parent") else snapshot for model in models},
        )

    def matches_reply(self, reply: EngineReply) -> bool:
        return isinstance(reply.extras.get("meta_info") or reply.extras.get("sglext"), dict)

    def read_reply(self, reply: EngineReply) -> Figures:
        meta = reply.extras.get("meta_info")
        first_token_at = dig(meta, "decode_prebuilt_finish_time") or dig(meta, "prefill_finished_time")
        ttft_ms = _between(dig(meta, "request_received_ts"), first_token_at)
        derived = ("decode_dur_ms",) if ttft_ms is None else ("decode_dur_ms", "ttft_ms")
        if ttft_ms is None and reply.streamed:
            ttft_ms = millis(dig(meta, "first_token_latency"), 1000)
        prefill_ms = _between(dig(meta, "forward_entry_time"), dig(meta, "prefill_finished_time"))
        # After a preemption, `queue_time` also includes the later waits.
        preempted = dig(meta, "num_retractions")
        return Figures(
            queue_delay_ms=None if preempted else millis(dig(meta, "queue_time"), 1000),
            prefill_dur_ms=millis(dig(meta, "prefill_latency"), 1000) or prefill_ms,
            decode_dur_ms=elapsed_ms(ttft_ms, millis(dig(meta, "e2e_latency"), 1000)),
            ttft_ms=ttft_ms,
            derived=derived,
            cached_tokens=count(dig(meta, "cached_tokens")),
            model_version=_weights(meta),
        )

    def read_split(self, reply: EngineReply) -> Split:
        """Both halves are the same request, so only the server's mode tells the role.

        The prefill worker sends its cached count along with the KV cache.
        """
        room = reply.request.get("bootstrap_room")
        return Split(key=None if room is None else str(room), has_real_cached_count=True)

    def cached_tokens(self, reply: EngineReply, reported: int | None) -> int | None:
        """Releases up to 0.5.20 omit a count of 0. Without the flag, some replies carry a false 0."""
        is_on = reply.engine.reports_cached if reply.engine else None
        if is_on:
            is_generation = dig(reply.extras, "usage", "completion_tokens") is not None
            return 0 if reported is None and is_generation else reported
        details = dig(reply.extras, "usage", "prompt_tokens_details")
        may_be_false = is_on is False or any(dig(details, name) for name in _MEDIA_COUNTS)
        return None if reported == 0 and may_be_false else reported

    def is_request_span(self, span: EngineSpan) -> bool:
        return "rid" in span.attributes and "Req " in span.name

    def is_inner_span(self, span: EngineSpan) -> bool:
        """The request's span has a child for each thread, and the stages are children of those."""
        return span.name in _STAGES or "thread_label" in span.attributes

    def read_spans(self, request: EngineSpan, below: Sequence[EngineSpan]) -> Figures:
        # A stage repeats for each rank and after a preemption. The earliest one counts.
        stages = {span.name: span for span in sorted(below, key=lambda span: -span.start_ns)}
        role = _ROLES.get(request.name.partition(" ")[0])
        queue = stages.get(_DECODE_QUEUE_SPAN if role == "decode" else _QUEUE_SPAN)
        prefill, transfer = stages.get(_PREFILL_SPAN), stages.get(_TRANSFER_SPAN)
        # A decode worker already has the first token when it schedules the request.
        first = queue if role == "decode" else prefill
        ttft_ms = millis(first.end_ns - request.start_ns, 1e-6) if first else None
        value = request.attributes.get
        return Figures(
            queue_delay_ms=queue.duration_ms if queue else None,
            prefill_dur_ms=prefill.duration_ms if prefill else None,
            decode_dur_ms=elapsed_ms(ttft_ms, request.duration_ms),
            ttft_ms=ttft_ms,
            kv_transfer_ms=transfer.duration_ms if transfer else None,
            derived=("decode_dur_ms", "ttft_ms"),
            prompt_tokens=count(value("gen_ai.usage.prompt_tokens")),
            completion_tokens=count(value("gen_ai.usage.completion_tokens")),
            cached_tokens=count(value("gen_ai.usage.cached_tokens")),
            role=role,
            is_partial=role == "prefill" and not transfer,
        )


def _between(start_s: Any, end_s: Any) -> float | None:
    """The milliseconds between two Unix times. SGLang leaves a time at 0 until it is reached."""
    is_known = all(type(at_s) in (int, float) and 0 < at_s < 2**40 for at_s in (start_s, end_s))
    return millis(end_s - start_s, 1000) if is_known else None


def _weights(holder: Any) -> str | None:
    version = label(dig(holder, "weight_version"))
    return None if version == "default" else version
