"""What a capture does not hold: requests that were lost or left out, and files that are damaged."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tracetap_store.manifest import Manifest

MAX_NAMED_FILES = 10


@dataclass(slots=True)
class Missing:
    lost: dict[str, int] = field(default_factory=dict)  # by reason
    left_out: dict[str, int] = field(default_factory=dict)  # on purpose, by reason
    erased: int = 0
    written: int = 0
    crashed_segments: int = 0  # Their counts end at the crash.
    damage: list[str] = field(default_factory=list)  # a sentence for each file
    uncaptured: dict[str, int] = field(default_factory=dict)  # by route, for routes that are not captured

    @classmethod
    def of(cls, manifests: Iterable[Manifest]) -> "Missing":
        total = cls()
        for manifest in manifests:
            counts = manifest.counts
            numbers = counts.erased, counts.written, not manifest.complete
            total.add(cls(counts.lost, counts.left_out, *numbers, uncaptured=counts.uncaptured))
        return total

    def add(self, other: "Missing") -> None:
        for name in ("lost", "left_out", "uncaptured"):
            if counts := getattr(other, name):
                setattr(self, name, dict(Counter(getattr(self, name)) + Counter(counts)))
        self.erased += other.erased
        self.written += other.written
        self.crashed_segments += other.crashed_segments
        self.damage += other.damage

    def sentences(self) -> list[str]:
        """The warnings to show before any figure. Empty if nothing is missing."""
        found = [*filter(None, [self._counts(), self.uncaptured_sentence()]), *self.damage[:MAX_NAMED_FILES]]
        if (more := len(self.damage) - MAX_NAMED_FILES) > 0:
            found.append(f"More damaged files: {more:,}. To list them all, run tracetap validate.")
        if self.crashed_segments:
            found.append(
                f"Segments recovered after a crash: {self.crashed_segments:,}. "
                "Requests may be missing around them without being counted."
            )
        return found

    def uncaptured_sentence(self) -> str | None:
        routes = ", ".join(f"{count:,} {route}" for route, count in Counter(self.uncaptured).most_common())
        return f"Served but not captured: {routes}." if routes else None

    def _counts(self) -> str | None:
        others = dict(self.left_out)
        sampled_out = others.pop("sampled_out", 0)
        parts = [
            _with_reasons("lost", self.lost),
            sampled_out and f"{sampled_out:,} sampled out",
            _with_reasons("left out", others),
            self.erased and f"{self.erased:,} erased",
        ]
        if not any(parts):
            return None
        seen = self.written + sum(self.lost.values()) + sum(self.left_out.values())
        return f"Requests without a record, of {seen:,} seen: {', '.join(filter(None, parts))}."  # type: ignore[arg-type]


def _with_reasons(fate: str, counts: dict[str, int]) -> str | None:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts.items()))
    return f"{sum(counts.values()):,} {fate} ({reasons})" if counts else None
