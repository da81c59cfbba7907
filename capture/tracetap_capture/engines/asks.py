"""What the proxy adds to a request so that the engine reports its figures, and hides again in the reply."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ExtraFields:
    """The request lists `names` under `body[key][list_key]`, and the reply has them under `reply[key]`."""

    key: str
    list_key: str
    names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class MetricsHeader:
    """A request header that makes the engine add headers to a whole reply, or an event to a stream."""

    name: str
    value: str
    reply_headers: tuple[str, ...]
    event: str


@dataclass(frozen=True, slots=True)
class Asks:
    usage: bool = False  # Streams carry token counts or timings only with `stream_options.include_usage`.
    # Stream options that the engine would switch on by default once `stream_options` is present.
    options_to_disable: tuple[str, ...] = ()
    fields: ExtraFields | None = None
    header: MetricsHeader | None = None


NO_ASKS = Asks()
