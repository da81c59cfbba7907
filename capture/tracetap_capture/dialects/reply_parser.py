"""Parsing a reply as it arrives. Memory grows with the reply's text, not with its framing."""

from codecs import BOM_UTF8
from dataclasses import dataclass, field

from tracetap_capture.dialects.events import EventReader, OutputTimes
from tracetap_capture.dialects.framing import Framing, Inflater, LineFramer, SseFramer, detect_framing
from tracetap_capture.dialects.reply import ReplyReader, error_message
from tracetap_capture.dialects.untrusted_json import Object, TooLargeError, UnreadableError, parse_object
from tracetap_capture.exchange import Ending
from tracetap_record.record import Completion, Failure

MAX_OUTPUT_EVENTS = 8_000_000

_BROKEN_ENDINGS = ("engine_unreachable", "engine_broke", "timeout")
_FLUSH_EVERY_BYTES = 64 * 2**10


@dataclass(slots=True, repr=False)
class Reply:
    completion: Completion = field(default_factory=Completion)
    error: Failure | None = None
    streamed: bool = False
    output: OutputTimes = field(default_factory=OutputTimes)
    extras: Object = field(default_factory=dict)  # the engine's own top-level fields, for its adapter
    flags: list[str] = field(default_factory=list)
    lacks_text: bool = False  # Some or all of the text is missing from `completion`.


class ReplyParser:
    """`limit_bytes` bounds a whole body, one event, and the text of a stream."""

    def __init__(
        self, reader: ReplyReader, status: int | None, headers: dict[str, str], limit_bytes: int
    ) -> None:
        self._reader, self._events = reader, EventReader(reader)
        self._failed = (status or 0) >= 400
        self._content_type, self._encoding = headers.get("content-type", ""), headers.get("content-encoding")
        self._limit_bytes = limit_bytes
        self._inflater: Inflater | None = None
        self._framing: Framing | None = None
        self._framer: SseFramer | LineFramer | None = None
        self._body = bytearray()  # The bytes so far, until they turn out to be a stream.
        self._chunk_ends: list[tuple[int, float]] = []  # Where and when its chunks ended.
        self._detect_at_bytes = self._text_bytes = 0
        self._last_chunk_s = 0.0
        self._flags: list[str] = []
        self._lacks_text = self._stopped = self._resuming = False

    @property
    def size_bytes(self) -> int:
        """About how much memory the reply takes so far."""
        return self._unread_bytes() + self._text_bytes + 4 * len(self._events.times.gaps_s)

    def feed(self, chunks: list[bytes], times_s: list[float]) -> None:
        """Parse a chunk. An event gets the time of the chunk that completed it."""
        if self._stopped or not chunks:
            return
        self._last_chunk_s = times_s[-1]
        try:
            inflater = self._inflater = self._inflater or Inflater(self._encoding, self._limit_bytes)
            unflushed_bytes = index = 0
            while (index := self._read_run(chunks, times_s, index)) < len(chunks):
                chunk, at_s, index = chunks[index], times_s[index], index + 1
                data = inflater.feed(chunk) if self._encoding else chunk
                if self._framer and not self._resuming:
                    self._events.read(self._framer.feed(data), at_s)
                else:
                    self._feed_outside_events(data, at_s)
                if (unflushed_bytes := unflushed_bytes + len(data)) > _FLUSH_EVERY_BYTES:
                    self._flush()
                    unflushed_bytes = 0
            self._flush()
        except UnreadableError as error:
            self.stop("too_large" if isinstance(error, TooLargeError) else "bad_reply")

    def drop_text(self, flag: str = "text_dropped") -> None:
        """Free the text. A stream is still read for its counts and times; a whole body cannot be."""
        if not self._framer:
            self.stop(flag)
        elif not self._lacks_text:
            self._flags.append(flag)
        self._lacks_text, self._text_bytes = True, 0
        self._reader.drop_text()

    def skip(self) -> None:
        """Note a gap in the body. A stream that is not compressed resumes at the next line."""
        if not self._framing and not self._stopped:
            self._detect(is_all=False)
        self._events.flush()
        self.drop_text()
        self._events.times.is_complete = False
        if self._framer and not self._encoding:
            self._framer, self._resuming = type(self._framer)(), True
        else:
            self.stop("text_dropped")

    def stop(self, flag: str) -> None:
        """Read no more of the body."""
        if not self._stopped:
            self._events.flush()
            self._flags.append(flag)
            self._lacks_text |= flag != "bad_reply"
            self._events.times.is_complete = False
            self._stopped, self._body, self._chunk_ends, self._framer = True, bytearray(), [], None

    def finish(self, ending: Ending) -> Reply:
        try:
            if not self._stopped:
                self._read_the_end(ending)
        except UnreadableError as error:
            self.stop("too_large" if isinstance(error, TooLargeError) else "bad_reply")
        if self._lacks_text:
            self._reader.drop_text()
        framing = self._framing or detect_framing(b"", self._content_type, failed=self._failed, is_all=True)
        reply = Reply(
            streamed=framing != "whole",
            output=self._events.times,
            extras=self._reader.extras,
            flags=list(dict.fromkeys(self._flags)),
            lacks_text=self._lacks_text,
        )
        reply.error = self._failure(ending, reply.streamed)
        _conclude(reply, self._reader, ending)
        return reply

    def _read_run(self, chunks: list[bytes], times_s: list[float], start: int) -> int:
        is_between_events = isinstance(self._framer, SseFramer) and self._framer.is_between_events
        if is_between_events and not (self._encoding or self._resuming):
            return self._events.read_sse_run(chunks, times_s, start)
        return start

    def _unread_bytes(self) -> int:
        return self._framer.held_bytes if self._framer else len(self._body)

    def _feed_outside_events(self, data: bytes, at_s: float) -> None:
        if self._framer:
            _, line_break, rest = data.partition(b"\n")
            self._resuming = not line_break
            self._events.read(self._framer.feed(rest), at_s)
            return
        self._body += data
        if not self._framing:
            self._chunk_ends.append((len(self._body), at_s))
            if len(self._body) >= self._detect_at_bytes:
                self._detect(is_all=False)

    def _detect(self, *, is_all: bool) -> None:
        body = bytes(self._body)
        start = len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0
        self._framing = detect_framing(body[start:], self._content_type, failed=self._failed, is_all=is_all)
        self._detect_at_bytes = 2 * len(body)  # Doubling keeps the cost of looking again linear.
        if self._framing in ("sse", "ndjson"):
            self._framer = SseFramer() if self._framing == "sse" else LineFramer()
            for end, at_s in self._chunk_ends:
                self._events.read(self._framer.feed(body[start:end]), at_s)
                start = max(start, end)
            self._body = bytearray()
        if self._framing:
            self._chunk_ends = []

    def _flush(self) -> None:
        self._events.flush()
        if self._lacks_text:
            self._reader.drop_text()
        self._text_bytes = self._reader.compact()
        if self._unread_bytes() > self._limit_bytes or self._events.times.events > MAX_OUTPUT_EVENTS:
            raise TooLargeError
        if self._text_bytes > self._limit_bytes:
            self.drop_text("too_large")

    def _read_the_end(self, ending: Ending) -> None:
        if not self._framing:
            self._detect(is_all=True)
        if self._framer:
            self._events.read(self._framer.end(), self._last_chunk_s)
            self._flush()
            # Do not flag `bad_reply` when only the last event is cut short.
            if self._events.unreadable > (self._events.last_was_unreadable and ending != "complete"):
                self._flags.append("bad_reply")
        elif self._failed:
            self._reader.error = _refusal(bytes(self._body))
        elif ending == "complete":
            self._reader.read_body(bytes(self._body).removeprefix(BOM_UTF8))

    def _failure(self, ending: Ending, streamed: bool) -> Failure | None:
        message = self._reader.error
        if ending in _BROKEN_ENDINGS:
            return {"kind": ending, "message": message or None}
        if self._failed:
            return {"kind": "http_error", "message": message or None}
        if message is not None:
            return {"kind": "stream_error" if streamed else "engine_error", "message": message or None}
        return None


def _refusal(body: bytes) -> str:
    try:
        return error_message(parse_object(body))
    except UnreadableError:
        return body.decode(errors="replace")


def _conclude(reply: Reply, reader: ReplyReader, ending: Ending) -> None:
    """Decide how the request ended. What happened on the connection takes precedence over the events."""
    first, *others = choices = [reader.answers[index].choice() for index in sorted(reader.answers) or [0]]
    unfinished = [choice for choice in choices if choice["finish_reason"] is None]
    if reply.error:
        for choice in (first, *unfinished):
            choice["finish_reason"] = "error"
    elif ending != "complete" and unfinished:  # A client may hang up once it has read the finish.
        for choice in (first, *unfinished):
            choice["finish_reason"] = "abort"
    elif reader.generates and not reply.flags:
        if unfinished and reply.streamed:
            reply.flags.append("truncated")
        elif not any(c["content"] or c["reasoning"] or c["tool_calls"] for c in choices):
            reply.flags.append("empty_output")
    if first["finish_reason"] in ("error", "abort"):
        reply.flags.append(first["finish_reason"])
    reply.completion = {**first, "usage": reader.usage, "other_choices": others or None}
