"""Whether a request and its text are recorded: the opt-out, the noise rules and the sampling rate."""

from dataclasses import dataclass, field
from typing import Literal

from tracetap_capture.client import api_keys
from tracetap_capture.exchange import Exchange
from tracetap_capture.noise import NoiseRules
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_record.keys import Keys
from tracetap_record.record import Record

_NOT_OPTING_OUT = ("", "0", "false", "no")


@dataclass(frozen=True, slots=True)
class LeftOut:
    """A request that gets no record, on purpose."""

    reason: Literal["noise", "sampled_out", "opt_out"]
    rule: str | None = None
    # Its sender, times and token counts, without text or ids. It is added to totals and never stored.
    summary: Record | None = field(default=None, compare=False)


class CaptureFilter:
    def __init__(self, settings: SelectionSettings, keys: Keys) -> None:
        self._settings, self._keys = settings, keys
        self._noise = NoiseRules(settings)
        self._no_text = {key.get_secret_value() for key in settings.opt_out_text_keys}
        self._no_record = {key.get_secret_value() for key in settings.opt_out_record_keys}

    def opt_out(self, exchange: Exchange) -> Literal["text", "record"] | None:
        """The stricter of the opt-outs in the header and in the key lists.

        An unknown value means `record`.
        """
        asked = exchange.request_headers.get(self._settings.opt_out_header, "").strip().lower()
        names: list[str] = []
        if self._no_text or self._no_record:
            names = [name for key in api_keys(exchange) for name in (key, self._keys.hash("api_key", key))]
        if asked not in (*_NOT_OPTING_OUT, "text") or not self._no_record.isdisjoint(names):
            return "record"
        return "text" if asked == "text" or not self._no_text.isdisjoint(names) else None

    def left_out(self, record: Record, exchange: Exchange, root_session_id: str) -> LeftOut | None:
        if rule := self._noise.match(record, exchange.request_headers):
            return LeftOut("noise", rule)
        # The id is a keyed hash, so the sample is unbiased, and is the same for every turn, sub-agent and
        # replica.
        if int(root_session_id, 16) / 2**64 >= self._settings.sample_rate < 1:
            return LeftOut("sampled_out")
        return None
