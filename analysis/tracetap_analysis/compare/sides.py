"""One side of a comparison: its requests added up, and what its manifests say."""

from collections import Counter
from functools import cached_property
from typing import Any

from tracetap_analysis.compare.intervals import IntervalEstimate, Statistic, estimate, share
from tracetap_analysis.compare.replies import ReplyFacts, reply_facts
from tracetap_analysis.slo import Slo
from tracetap_analysis.tally import COLUMNS, VALUES, known, sample, tally_of
from tracetap_record import fields
from tracetap_record.columns import sql_text
from tracetap_record.lengths import has_text
from tracetap_record.progress import Progress, tracked
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_store.reader import Requests
from tracetap_store.runs import RunManifest

# A chat template alone gives nearly every request a few cached tokens, so "cached" asks for more.
MIN_CACHED_SHARE = 0.1
MAX_PAIRED = 100_000
PAIRED_LATENCIES = ("ttft_ms", "tpot_ms", "e2e_ms")
SPLITS = ("all", "cached", "uncached")
_SPLIT = (
    f"CASE WHEN prompt_tokens > 0 AND cached_tokens >= {MIN_CACHED_SHARE} * prompt_tokens THEN 'cached'"
    " WHEN prompt_tokens > 0 AND cached_tokens IS NOT NULL THEN 'uncached' END"
)


class Side:
    def __init__(
        self, label: str, requests: Requests, run: RunManifest | None, slo: Slo, progress: Progress
    ) -> None:
        self.label, self.requests, self.info, self.run = label, requests, requests.info, run
        requests.define("compared", f"SELECT {', '.join(COLUMNS)}, {_SPLIT} AS split FROM requests")
        self.total = tally_of(requests, slo, "compared")
        self.counts = Counter[str](
            requests.value("SELECT histogram(split) FROM compared"), all=self.total.requests
        )
        if not self.total.requests:
            raise requests.nothing_found()
        self.empty_outputs = 0
        self.is_replay = False
        self.model_versions: Counter[str] = Counter()
        # Prompt and output tokens, by the id of the request and by that of its original.
        self.lengths: dict[str, tuple[float, float]] = {}
        self.replies: list[ReplyFacts] = []
        self._has_forced_replies = self._has_text = False
        self._sample = sample(requests, VALUES | {"split": "split", "cached": "cached_tokens"}, "compared")
        self._seed = ord(label)  # The two sides must be resampled independently.
        for number, record in enumerate(tracked(requests.records(), progress, f"Reading {label}")):
            self._add(record, is_paired=number < MAX_PAIRED)

    def _add(self, record: Record, *, is_paired: bool) -> None:
        request = Row.of(record)
        prompt, output = request.prompt_tokens, request.completion_tokens
        generates = fields.api_traits(record).generates
        is_empty = "empty_output" in (record.get("flags") or ()) or (output == 0 and generates)
        self.empty_outputs += is_empty and not fields.is_failure(record)
        self.is_replay = self.is_replay or bool(record.get("replay_of"))
        if version := record.get("model_version"):
            self.model_versions[version] += 1
        if is_paired:
            timed = () if request.flagged else PAIRED_LATENCIES
            latencies_ms = {key: ms for key in timed if (ms := getattr(request, key)) is not None}
            self.replies.append(reply_facts(record, latencies_ms))
        self._has_text = self._has_text or has_text(record)
        if record.get("replay_of") and (record.get("sampling") or {}).get("ignore_eos"):
            self._has_forced_replies = True
        if prompt and output and not request.flagged and is_paired:
            for name in filter(None, (record["request_id"], record.get("replay_of"))):
                self.lengths[name] = prompt, output

    @property
    def why_replies_are_not_comparable(self) -> str | None:
        settings = self.settings
        if self.run and self.run.command == "replay" and "force_lengths" in settings:
            # A replay whose settings lack `as_recorded` cut every reply at its recorded length.
            is_forced = not settings.get("as_recorded") and (
                settings["force_lengths"] or "as_recorded" not in settings
            )
        else:
            is_forced = self._has_forced_replies or bool(self.run and self.run.command == "stress")
        if is_forced:
            return "ran with forced output lengths, so its replies are not what the model would say"
        return None if self._has_text else "holds no text"

    @property
    def was_interrupted(self) -> bool:
        return bool(self.run and self.run.outcome.get("is_complete") is False)

    def records_with_ids(self, ids: set[str]) -> dict[str, Record]:
        found = self.requests.records(f"request_id IN ({', '.join(map(sql_text, ids)) or 'NULL'})")
        return {record["request_id"]: record for record in found}

    def values(self, key: str, split: str = "all") -> list[float]:
        return known((one for one in self._sample if split in ("all", one["split"])), key)

    def estimate(self, key: str, statistic: Statistic, split: str = "all") -> IntervalEstimate:
        return estimate(statistic, self.values(key, split), seed=self._seed)

    @cached_property
    def hit_ratio(self) -> IntervalEstimate:
        reported = [one for one in self._sample if one["split"]]
        return estimate(share, known(reported, "cached"), known(reported, "prompt_tokens"), seed=self._seed)

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings if self.run else {}

    def engine_values(self, setting: str) -> set[Any]:
        """The values of one engine setting. There are several if replicas or restarts differ."""
        stated = [manifest.engine.settings for manifest in self.info.manifests if manifest.engine]
        values = (settings.get(setting) for settings in (self.info.engine_settings, *stated))
        return {value for value in values if isinstance(value, int | float | str)}
