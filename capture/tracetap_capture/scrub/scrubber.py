"""The scrubber: from a text or a record to the same with placeholders."""

import hashlib
import logging
import re
from collections import Counter

from tracetap_capture.scrub.cache import Outcome, OutcomeCache
from tracetap_capture.scrub.custom import custom_searches
from tracetap_capture.scrub.json_fit import fitted, is_json
from tracetap_capture.scrub.no_text import drop_labels, drop_text
from tracetap_capture.scrub.repeats import Known, Values
from tracetap_capture.scrub.scanner import Scanner
from tracetap_capture.scrub.spans import Span, merged
from tracetap_capture.scrub.spelling import unescaped, web_unescaped
from tracetap_capture.scrub.walk import scrub_strings
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.errors import describe_bug
from tracetap_record.fields import add_flag
from tracetap_record.keys import Keys
from tracetap_record.record import Record

# A placeholder changes what its neighbours look like, so passes repeat until one finds nothing. That is
# why scrubbing twice changes nothing. Two passes are the rule; a text that outlasts these is dropped whole.
MAX_PASSES = 8
DIGEST_BYTES = hashlib.blake2b.MAX_DIGEST_SIZE
SURROUNDINGS = 192  # Characters. No cue reaches this far.

_NUMBER_KINDS = frozenset({"phone", "card", "iban", "account", "id", "passport"})
_SEPARATOR = re.compile(r"[\W_]")
_NOTHING_KNOWN, _UNCHANGED = Known({}), Outcome(None, {}, {})

logger = logging.getLogger(__name__)


class Scrubber:
    """For one thread at a time. A bad pattern or terms file raises TracetapError here, never later."""

    def __init__(self, keys: Keys, settings: ScrubSettings, names: bool = False) -> None:
        searches = custom_searches(settings)
        if names:
            from tracetap_capture.scrub.models import name_search

            searches.append(name_search())
        self._keys, self._scanner = keys, Scanner(searches)
        self._keeps_text = settings.content == "scrubbed"
        self._cache = OutcomeCache(settings.scrub_cache) if settings.scrub_cache else None
        self._bugs: set[str] = set()

    def text(self, text: str) -> str:
        """The text with a placeholder for each value found. JSON stays valid JSON."""
        return self._outcome(text, _NOTHING_KNOWN).text or text

    def record(self, record: Record) -> None:
        """Scrub every string in place. On any failure the text goes and the numbers stay."""
        counts: Counter[str] = Counter()
        known = _NOTHING_KNOWN

        def scrub(text: str, in_conversation: bool) -> str:
            nonlocal known
            outcome = self._outcome(text, known if in_conversation else _NOTHING_KNOWN)
            if outcome.text is None:
                return text
            counts.update(outcome.counts)
            known = known.plus(outcome.values) if in_conversation else known
            return outcome.text

        try:
            if not self._keeps_text:
                drop_text(record)
            scrub_strings(record, scrub)
            if counts:
                record["scrubbed"] = dict(counts + Counter(record.get("scrubbed") or {}))
        except Exception as error:
            self._log_once(describe_bug(error))
            drop_text(record)
            drop_labels(record)
            add_flag(record, "scrub_failed")

    def _log_once(self, bug: str) -> None:
        if bug not in self._bugs:
            self._bugs.add(bug)
            logger.error("The scrubber failed, so a record is kept without its text: %s", bug)

    def _outcome(self, text: str, known: Known) -> Outcome:
        if self._cache is None:
            return self._scrub(text, known)
        # Most strings of a record are labels such as a role, for which hashing would be most of the work.
        data = text.encode(errors="surrogatepass")
        key = known.digest + (data if len(data) < DIGEST_BYTES else hashlib.blake2b(data).digest())
        if (outcome := self._cache.get(key)) is None:
            self._cache.put(key, outcome := self._scrub(text, known))
        return outcome

    def _scrub(self, text: str, known: Known) -> Outcome:
        learned: Values = {}
        if not (spans := self._scanner.find(text, known.values, learned)):
            return _UNCHANGED
        counts: dict[str, int] = {}
        stays_json, result = is_json(text), text
        for _ in range(MAX_PASSES):
            result, places = self._replace(result, merged(spans), stays_json, counts)
            if self._is_settled(result, places) or not (
                spans := self._scanner.find(result, known.values, learned)
            ):
                return Outcome(result, counts, learned)
        whole = self._placeholder("passage", text)
        return Outcome(f'"{whole}"' if stays_json else whole, {"passage": 1}, learned)

    def _is_settled(self, text: str, places: list[int]) -> bool:
        """Only near a new placeholder can a rule see anything new, so a long text is not read again."""
        pieces: list[str] = []
        end = 0
        for at in places:
            is_apart = at - SURROUNDINGS > end
            pieces += "\n" * is_apart, text[max(end, at - SURROUNDINGS) : (end := at + SURROUNDINGS)]
        near = "".join(pieces)
        # Escapes stretch a cue's reach.
        return not places or (
            2 * len(near) < len(text) and "\\u" not in near and not self._scanner.find(near, {}, {})
        )

    def _replace(
        self, text: str, spans: list[Span], stays_json: bool, counts: dict[str, int]
    ) -> tuple[str, list[int]]:
        """The new text, and where in it the new placeholders are."""
        pieces: list[str] = []
        places, done, length = [], 0, 0
        for span, quote in fitted(text, spans) if stays_json else ((span, False) for span in spans):
            placeholder = self._placeholder(span.kind, text[span.start : span.end])
            pieces += text[done : span.start], f'"{placeholder}"' if quote else placeholder
            length += len(pieces[-2]) + len(pieces[-1])
            places.append(length)
            counts[span.kind] = counts.get(span.kind, 0) + 1
            done = span.end
        return "".join([*pieces, text[done:]]), places

    def _placeholder(self, kind: str, value: str) -> str:
        """The hash is of the value however it was spelled, and not of its kind, which context can change."""
        if not value.isascii() or "\\" in value:
            value = unescaped(value).text
        if "%" in value or "&" in value:
            value = web_unescaped(value).text
        if kind in _NUMBER_KINDS:
            value = _SEPARATOR.sub("", value).upper()
        elif kind in ("email", "term"):
            value = value.lower()
        return f"<{kind.upper()}_{self._keys.hash('placeholder', value)[:8]}>"
