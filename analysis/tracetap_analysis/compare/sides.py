"""One side of a comparison: its requests added up, and what its manifests say."""

from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from tracetap_analysis.compare.intervals import Estimate, Statistic, estimate, share
from tracetap_analysis.compare.replies import ReplyFacts, reply_facts
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import Values
from tracetap_analysis.tally import Measured, Tally
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.lengths import has_text
from tracetap_record.progress import Progress, tracked
from tracetap_record.record import Record
from tracetap_store.data import describe, read
from tracetap_store.runs import read_run

# A chat template alone gives nearly every request a few cached tokens, so "cached" asks for more.
MIN_CACHED_SHARE = 0.1
MAX_PAIRED = 100_000
PAIRED_LATENCIES = ("ttft_ms", "tpot_ms", "e2e_ms")
SPLITS = ("all", "cached", "uncached")


class Side:
    def __init__(self, label: str, data: str, hub: Path, slo: Slo, progress: Progress) -> None:
        self.label, self.info, self.run = label, describe(data, hub), read_run(data)
        self.splits = {split: Tally(slo) for split in SPLITS}
        self.total = self.splits["all"]
        self.empty_outputs = 0
        self.is_replay = False
        self.model_versions: Counter[str] = Counter()
        # Prompt and output tokens, by the id of the request and by that of its original.
        self.lengths: dict[str, tuple[float, float]] = {}
        self.replies: list[ReplyFacts] = []
        self._has_forced_replies = self._has_text = False
        self._read = partial(read, data, hub)
        self._cached, self._cacheable = Values(), Values()  # Fed together, they keep the same places.
        self._seed = ord(label)  # The two sides must be resampled independently.
        for record in tracked(self._read(), progress, f"Reading {label}"):
            self._add(record)
        if not self.total.requests:
            raise TracetapError(f"{data} holds no requests.")

    def _add(self, record: Record) -> None:
        request = Measured(record)
        prompt, output = request.values.get("prompt_tokens"), request.values.get("output_tokens")
        self.total.add(request)
        if request.cached_tokens is not None and prompt:
            self.splits["cached" if request.cached_tokens >= MIN_CACHED_SHARE * prompt else "uncached"].add(
                request
            )
            self._cached.add(request.cached_tokens)
            self._cacheable.add(prompt)
        generates = fields.api_traits(record).generates
        is_empty = "empty_output" in (record.get("flags") or ()) or (output == 0 and generates)
        self.empty_outputs += is_empty and not fields.is_failure(record)
        self.is_replay = self.is_replay or bool(record.get("replay_of"))
        if version := record.get("model_version"):
            self.model_versions[version] += 1
        if self.total.requests <= MAX_PAIRED:
            latencies_ms = {key: request.values[key] for key in PAIRED_LATENCIES if key in request.values}
            self.replies.append(reply_facts(record, latencies_ms))
        self._has_text = self._has_text or has_text(record)
        if record.get("replay_of") and (record.get("sampling") or {}).get("ignore_eos"):
            self._has_forced_replies = True
        if prompt and output and not request.is_flagged and self.total.requests <= MAX_PAIRED:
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
        """Reads the data again, so that no text has to be held in memory."""
        found = (record for record in self._read() if record["request_id"] in ids)
        return {record["request_id"]: record for record in islice(found, len(ids))}

    def estimate(self, key: str, statistic: Statistic, split: str = "all") -> Estimate:
        return estimate(statistic, self.splits[split].values[key].kept, seed=self._seed)

    @property
    def hit_ratio(self) -> Estimate:
        return estimate(share, self._cached.kept, self._cacheable.kept, seed=self._seed)

    @property
    def settings(self) -> dict[str, Any]:
        return self.run.settings if self.run else {}

    def engine_values(self, setting: str) -> set[Any]:
        """More than one if its replicas or restarts differ."""
        stated = [manifest.engine.settings for manifest in self.info.manifests if manifest.engine]
        values = (settings.get(setting) for settings in (self.info.engine_settings, *stated))
        return {value for value in values if isinstance(value, int | float | str)}
