"""vLLM's own timestamps for each request, as LLMServingSim publishes them."""

from collections.abc import Iterator
from dataclasses import dataclass

from tracetap_record.record import Record
from tracetap_store.importers.cells import BadRow, FileRow
from tracetap_store.importers.context import (
    ImportContext,
    ImportFormat,
    arrival,
    counted,
    to_ms,
)


@dataclass
class _Clock:
    start: tuple[float, float] | None = None  # one moment, as Unix time and on the monotonic clock


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    """`arrival_time` is Unix time and the other four are monotonic.

    The first row gives the date. The monotonic clock gives the rest, so that requests' steps line up.
    """
    stamps = [row.number(f"{name}_ts") for name in ("queued", "scheduled", "first_token", "last_token")]
    if stamps != sorted(stamps):
        raise BadRow("its times are not in the order queued, scheduled, first token, last token")
    queued, scheduled, first, last = stamps
    clock = context.state(_Clock)
    clock.start = clock.start or (row.number("arrival_time"), queued)
    first_arrival_s, first_queued = clock.start
    yield arrival(
        first_arrival_s + (queued - first_queued),
        engine={"name": "vllm"},
        completion=counted(row.count("input_toks"), row.count("output_toks")),
        server_metrics={
            "queue_delay_ms": to_ms(scheduled - queued),
            "prefill_dur_ms": to_ms(first - scheduled),
            "decode_dur_ms": to_ms(last - first),
            "ttft_ms": to_ms(first - queued),
        },
    )


FORMAT = ImportFormat("vllm-timings", ("input_toks,output_toks,queued_ts,first_token_ts",), _convert)
