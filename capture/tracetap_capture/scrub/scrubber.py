"""The scrubber: from a text or a record to the same with placeholders."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Sequence

from tracetap_capture.scrub.cache import Outcome, OutcomeCache
from tracetap_capture.scrub.custom import custom_searches
from tracetap_capture.scrub.json_fit import fitted, is_json, quoted_in_code
from tracetap_capture.scrub.names import find_names
from tracetap_capture.scrub.no_text import drop_labels, drop_text
from tracetap_capture.scrub.repeats import NOTHING_KNOWN, Known
from tracetap_capture.scrub.scanner import Scanner
from tracetap_capture.scrub.spans import MASK, Span, by_part, merged
from tracetap_capture.scrub.spelling import decoded, unescaped
from tracetap_capture.scrub.walk import Place, scrub_strings
from tracetap_capture.scrub.words import encodable
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.errors import describe_bug
from tracetap_record.fields import add_flag
from tracetap_record.keys import Keys
from tracetap_record.record import Record

# A placeholder changes what its neighbours look like, so passes repeat until one finds nothing. That is
# why scrubbing twice changes nothing. Two passes are the rule; a text that outlasts these is dropped whole.
MAX_PASSES = 8
SHORT_BYTES = 64  # A shorter text is its own key in the cache.
SURROUNDINGS = 192  # Characters. No cue reaches this far.
NAME_SURROUNDINGS = 32  # A name is no cue, so only its neighbours look different once it is replaced.

_NUMBER_KINDS = frozenset({"phone", "card", "iban", "account", "id", "passport"})
_MAY_BE_ENCODED = re.compile(r"[%&=\\]")
_SEPARATOR = re.compile(r"[\W_]")
_UNCHANGED = Outcome(None, {}, None)

logger = logging.getLogger(__name__)


class Scrubber:
    """For one thread at a time. A bad pattern or terms file raises TracetapError here, never later."""

    def __init__(self, keys: Keys, settings: ScrubSettings, names: bool = False) -> None:
        searches = [find_names, *custom_searches(settings)]
        if names:
            from tracetap_capture.scrub.models import name_search

            searches.append(name_search())
        self._keys, self._scanner = keys, Scanner(searches)
        self._keeps_text = settings.content == "scrubbed"
        self._cache = OutcomeCache(settings.scrub_cache) if settings.scrub_cache else None
        self._bugs: set[str] = set()

    def text(self, text: str) -> str:
        """The text with a placeholder for each value found. JSON stays valid JSON."""
        return (self._outcome((text,), NOTHING_KNOWN).texts or (text,))[0]

    def record(self, record: Record) -> None:
        """Scrub every string in place. On any failure the text goes and the numbers stay."""
        counts: Counter[str] = Counter()
        known = NOTHING_KNOWN

        def scrub(texts: Sequence[str], place: Place) -> Sequence[str]:
            nonlocal known
            is_said = place == "conversation"
            outcome = self._outcome(texts, known if is_said else known.logins if place else NOTHING_KNOWN)
            if outcome.texts is None:
                return texts
            counts.update(outcome.counts)
            if is_said and outcome.known:
                known = outcome.known
            return outcome.texts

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

    def _outcome(self, texts: Sequence[str], known: Known) -> Outcome:
        if self._cache is None:
            return self._scrub_parts(texts, known)
        if len(texts) == 1:
            data = texts[0].encode(errors="surrogatepass")
        else:  # The byte between the parts occurs in no text.
            data = b"\xff".join(text.encode(errors="surrogatepass") for text in texts)
        key = known.digest + (data if len(data) < SHORT_BYTES else b"\xff" + hashlib.sha256(data).digest())
        if (outcome := self._cache.get(key)) is None:
            self._cache.put(key, outcome := self._scrub_parts(texts, known))
        return outcome

    def _scrub_parts(self, texts: Sequence[str], known: Known) -> Outcome:
        """Each part is read by itself, and also joined to the others, since a value can be split over two."""
        joined, after = self._scanner.find("".join(texts), known)
        if not joined and len(texts) == 1:
            return _UNCHANGED
        counts: dict[str, int] = {}
        results, parts = [], by_part(merged(joined), map(len, texts)) if len(texts) > 1 else [joined]
        for text, spans in zip(texts, parts, strict=True):
            if len(texts) > 1:
                own, after = self._scanner.find(text, after)
                spans += own
            result, after = self._scrub(text, spans, after, counts) if spans else (text, after)
            results.append(result)
        return Outcome(tuple(results), counts, None if after is known else after) if counts else _UNCHANGED

    def _scrub(self, text: str, spans: list[Span], known: Known, counts: dict[str, int]) -> tuple[str, Known]:
        stays_json, result = is_json(text), text
        for _ in range(MAX_PASSES):
            result, places = self._replace(result, merged(spans), stays_json, known, counts)
            if self._is_settled(result, places):
                return result, known
            spans, known = self._scanner.find(result, known)
            if not spans:
                return result, known
        counts["passage"] = counts.get("passage", 0) + 1
        whole = self._placeholder("passage", text, known)
        return f'"{whole}"' if stays_json else whole, known

    def _is_settled(self, text: str, places: list[Span]) -> bool:
        """Only near a new placeholder can a rule see anything new, so a long text is not read again."""
        pieces: list[str] = []
        done = 0
        for place, following in zip(
            places, [*(place.start for place in places[1:]), len(text)], strict=False
        ):
            reach = NAME_SURROUNDINGS if place.kind in ("name", "user") else SURROUNDINGS
            if reach == NAME_SURROUNDINGS and text[place.end : place.end + 1] >= "\u3000":
                reach //= 4  # Chinese and Japanese say more in each character.
            start, end = max(done, place.start - reach), min(following, place.end + reach)
            pieces += "\n" * (start > done), text[start : place.start], MASK, text[place.end : end]
            done = end
        near = "".join(pieces)
        # Escapes stretch a cue's reach.
        return not places or (
            len(near) < 0.8 * len(text)
            and "\\u" not in near
            and not self._scanner.find(near, NOTHING_KNOWN)[0]
        )

    def _replace(
        self, text: str, spans: list[Span], stays_json: bool, known: Known, counts: dict[str, int]
    ) -> tuple[str, list[Span]]:
        """The new text, and where in it the new placeholders are."""
        pieces: list[str] = []
        places, done, length = [], 0, 0
        for span, quote in fitted(text, spans) if stays_json else quoted_in_code(text, spans):
            placeholder = self._placeholder(span.kind, text[span.start : span.end], known)
            pieces += text[done : span.start], f'"{placeholder}"' if quote else placeholder
            length += len(pieces[-2]) + len(pieces[-1])
            places.append(Span(length - quote - len(placeholder), length - quote, span.kind))
            counts[span.kind] = counts.get(span.kind, 0) + 1
            done = span.end
        return "".join([*pieces, text[done:]]), places

    def _placeholder(self, kind: str, value: str, known: Known) -> str:
        """The hash is of the value however it was spelled, and not of its kind, which context can change."""
        if not value.replace(" ", "").isalpha():
            value = (
                decoded(unescaped(value).text).text
                if _MAY_BE_ENCODED.search(value)
                else unescaped(value).text
            )
        if kind in _NUMBER_KINDS:
            value = _SEPARATOR.sub("", value).upper()
        elif kind == "name":
            value = known.identity(encodable(value))
        elif kind in ("email", "term", "user"):
            value = value.lower()
        return f"<{kind.upper()}_{self._keys.hash('placeholder', value)[:8]}>"
