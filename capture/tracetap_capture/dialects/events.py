"""Reading a stream's events into a dialect's reader, and timing those that carry output.

Most events differ from the one before only in their piece of text. A run of such events is given to the
reader as one event with the pieces joined, so that the run costs one JSON parse and not one for each token.
"""

import re
from array import array
from itertools import islice
from operator import sub

import orjson

from tracetap_capture.dialects.reply import ReplyReader
from tracetap_capture.dialects.untrusted_json import UnreadableError, parse_object

# A non-empty string in one of the fields whose values every dialect joins end to end.
_TEXT_FIELD = re.compile(
    rb'"(?:content|reasoning|reasoning_content|refusal|text|thinking|arguments|partial_json|delta|response)"'
    rb': ?"((?:[^"\\]|\\.)++)"'
)
_CR, _LF = b"\r\n"
_MAX_TEMPLATE_BYTES = 2048
# Where events never repeat, as when each has a serial number, look for a template only now and then.
_EAGER_TRIES, _TRY_EVERY = 4, 64
_NO_TEMPLATE = b"\n\n"  # No event starts with it.


class OutputTimes:
    """When output arrived, in four bytes for each event."""

    def __init__(self) -> None:
        self.first_s: float | None = None
        self.events = 0
        self.is_complete = True  # False if part of the stream was never seen.
        self.gaps_s = array("f")  # Gaps of zero, between events that arrived together, are left out.
        self._last_s = 0.0

    def add(self, times_s: list[float]) -> None:
        if not self.is_complete:
            return
        if self.first_s is None:
            self.first_s = self._last_s = times_s[0]
        if times_s[0] != self._last_s:
            self.gaps_s.append(times_s[0] - self._last_s)
        self.gaps_s.extend(filter(None, map(sub, islice(times_s, 1, None), times_s)))
        self._last_s = times_s[-1]
        self.events += len(times_s)


class EventReader:
    """Call `flush` after the last `read`, before looking at the reader or the times."""

    def __init__(self, reader: ReplyReader) -> None:
        self.times = OutputTimes()
        self.unreadable = 0
        self.last_was_unreadable = False
        self._reader = reader
        self._before, self._after = _NO_TEMPLATE, b""  # The last output event, around its text.
        self._misses = 0
        self._run: list[bytes] = []  # The texts of the events that matched that template, still as JSON.
        self._run_times_s: list[float] = []

    def read(self, events: list[bytes], at_s: float) -> None:
        before, after = self._before, self._after
        for data in events:
            if data.startswith(before) and data.endswith(after) and (text := data[len(before) : -len(after)]):
                self._run.append(text)
                self._run_times_s.append(at_s)
                continue
            self.flush()
            if self._read_one(data):
                self.times.add([at_s])
                self._learn_template(data)
                before, after = self._before, self._after

    def read_sse_run(self, chunks: list[bytes], times_s: list[float], start: int) -> int:
        """Take chunks that are each one whole server-sent event like the last, and return where they end.

        This saves framing them one by one. The chunk at `start` must begin between two events.
        """
        if _LF in self._before or _LF in self._after:
            return start
        before, after, run = b"data: " + self._before, self._after + b"\n\n", self._run
        text_at = slice(len(before), -len(after))
        for end in range(start, len(chunks)):
            chunk = chunks[end]
            text = chunk[text_at]
            if (
                not (text and chunk.startswith(before) and chunk.endswith(after))
                or _LF in text
                or _CR in text
            ):
                break
            run.append(text)
        else:
            end = len(chunks)
        self._run_times_s += times_s[start:end]
        return end

    def flush(self) -> None:
        run, times_s = self._run, self._run_times_s
        if not run:
            return
        self._run, self._run_times_s = [], []
        if _are_json_strings(run):
            self._misses = 0
            if self._read_one(self._before + b"".join(run) + self._after):
                self.times.add(times_s)
            return
        for text, at_s in zip(run, times_s, strict=True):
            if self._read_one(self._before + text + self._after):
                self.times.add([at_s])

    def _read_one(self, data: bytes) -> bool:
        """Return whether the event carried output."""
        self.last_was_unreadable = False
        if data.strip() in (b"", b"[DONE]"):
            return False
        try:
            event = parse_object(data)
        except UnreadableError:
            self.last_was_unreadable = True
            self.unreadable += 1
            return False
        return self._reader.read_event(event)

    def _learn_template(self, data: bytes) -> None:
        self._before, self._misses = _NO_TEMPLATE, self._misses + 1
        if self._misses > _EAGER_TRIES and self._misses % _TRY_EVERY:
            return
        # An event that names a tool starts a call, and two such events are two calls.
        if len(data) <= _MAX_TEMPLATE_BYTES and b'"name":"' not in data.replace(b": ", b":"):
            fields = list(_TEXT_FIELD.finditer(data))
            if len(fields) == 1:
                self._before, self._after = data[: fields[0].start(1)], data[fields[0].end(1) :]


def _are_json_strings(texts: list[bytes]) -> bool:
    """Whether each piece would be one valid JSON string if it were put in quotes."""
    try:
        return len(orjson.loads(b'["%b"]' % b'","'.join(texts))) == len(texts)
    except orjson.JSONDecodeError:
        return False
