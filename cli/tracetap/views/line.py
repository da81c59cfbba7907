"""One readable line for each request."""

from datetime import UTC, datetime

from rich.text import Text

from tracetap.output import printable, stdout
from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_record.transcript import PLACEHOLDER, turn_text

BAR_CELLS = 10
WIDE_COLUMNS = 165
# Each phase has a character of its own, so that the bar reads without colour too.
PHASES = {
    "queue_delay_ms": ("queue", "░", "yellow"),
    "prefill_dur_ms": ("prefill", "▓", "magenta"),
    "decode_dur_ms": ("decode", "█", "cyan"),
}
_FIGURES = "{:>6} {:>5} {:>5} {:>5} {:>5} "
_TEXT_CHARS = 2000


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{ms:.0f}ms" if ms < 999.5 else f"{ms / 1000:.2f}s" if ms < 9995 else f"{ms / 1000:.0f}s"


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def _is_narrow() -> bool:
    return stdout.is_terminal and stdout.width < WIDE_COLUMNS


def _names(time: str, trace: str, name: str) -> Text:
    """Full names in a pipe or a wide terminal. Otherwise shortened, so that the figures fit 80 columns."""
    if _is_narrow():
        name = name if len(name) <= 12 else "…" + name[-11:]
        return Text.assemble((f"{time:<8} {trace[:8]:<8} ", "dim"), f"{name:<12} ")
    return Text.assemble((f"{time:<12} {trace:<32} ", "dim"), f"{name:<22} ")


def _arrival(timestamp: str) -> str:
    """The arrival in UTC, with its date unless that is today.

    It is one word, so scripts can split the line.
    """
    day, _, time = timestamp.removesuffix("Z").partition("T")
    time = time[:8] if _is_narrow() else time
    return time if day == datetime.now(UTC).date().isoformat() else f"{day}T{time}"


def _sender(record: Record) -> str | None:
    """The labels, or else the client."""
    labels = record.get("labels") or {}
    named = labels.values() if _is_narrow() else (f"{name}={value}" for name, value in labels.items())
    return ",".join(named) or fields.client(record)


def heading(first: Record | None = None) -> Text:
    """The heading, aligned with the `first` record's line, which may have a date."""
    time = "UTC".ljust(len(_arrival(first["timestamp"])) if first else 0)
    name = "client/model" if _is_narrow() else "model"
    text = _names(time, "trace", name) + _FIGURES.format("in", "out", "cache", "ttft", "total")
    text.stylize("dim")
    for name, mark, colour in PHASES.values():
        text.append(f"{mark}{name} ", colour)
    return text


def request_line(record: Record) -> Text:
    model, sender, replica = record.get("model"), _sender(record), (record.get("engine") or {}).get("replica")
    # A narrow terminal cuts the line's end, and the sender matters more than the model.
    name, at_end = (sender, (replica, model)) if sender and _is_narrow() else (model, (sender, replica))
    names = (_arrival(record["timestamp"]), record.get("trace_id"), name)
    counts = (fields.prompt_tokens(record), fields.completion_tokens(record))
    cached = fields.cached_tokens(record)
    figures = _FIGURES.format(
        *("-" if count is None else count for count in counts),
        percent(cached / counts[0] if cached is not None and counts[0] else None),
        duration(fields.ttft_ms(record)),
        duration(fields.e2e_ms(record)),
    )
    line = _names(*(printable(one or "-") for one in names)) + figures + _bar(record) + " " + _outcome(record)
    return line.append("".join(f"  {printable(one)}" for one in at_end if one), "dim")


def _bar(record: Record) -> Text:
    """The engine's phases as shares of their sum; blank where the engine gave none."""
    spans = [fields.lookup(record, f"server_metrics.{field}") or 0 for field in PHASES]
    bar, elapsed = Text(), 0.0
    for span, (_, mark, colour) in zip(spans, PHASES.values(), strict=True):
        elapsed += span
        if span:
            bar.append(mark * (round(BAR_CELLS * elapsed / sum(spans)) - len(bar)), colour)
    bar.pad_right(BAR_CELLS - len(bar))
    return bar


def _outcome(record: Record) -> Text:
    reason, status = fields.finish_reason(record), record.get("status")
    words = [reason or ("ok" if status == 200 else "-")]
    if status not in (None, 200):
        words.append(str(status))
    words += [flag for flag in record.get("flags") or () if flag in fields.FAULT_FLAGS and flag != reason]
    colour = "bold red" if fields.is_failure(record) else "yellow" if fields.is_flagged(record) else "green"
    return Text(printable(" ".join(words)), colour)


def text_lines(record: Record) -> list[Text]:
    """The last message and the answer, with placeholders picked out."""
    asked = [turn_text(message) for message in (record.get("messages") or [])[-1:]]
    answered = (record.get("error") or {}).get("message") or turn_text(record.get("completion") or {})
    lines = []
    for arrow, said in (("›", "".join(asked)), ("‹", answered)):
        if said:
            line = Text(printable(" ".join(said[:_TEXT_CHARS].split())))
            line.highlight_regex(PLACEHOLDER, "bold green")
            lines.append(Text.assemble((f"  {arrow} ", "dim"), line))
    return lines
