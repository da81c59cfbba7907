"""Input that gives no record. It is either counted or stops the command."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tracetap_record.errors import TracetapError


class Notice(NamedTuple):
    kind: Literal["no request", "bad row", "damage", "fatal"]
    message: str = ""


@dataclass(slots=True)
class StepCounts:
    """How many records each step changed or left out, for the card."""

    warn: Callable[[str], None]
    skips_bad_rows: bool
    allows_damage: bool
    counts: Counter[str] = field(default_factory=Counter)
    damaged_segments: int = 0

    def note(self, notice: Notice) -> None:
        match notice.kind:
            case "no request":
                self.counts.update(("read", "left out: no answered question"))
            case "bad row" if self.skips_bad_rows:
                self.warn(f"{notice.message}. Left out.")
                self.counts.update(("read", "left out: bad row"))
            case "bad row":
                raise TracetapError(f"{notice.message}. Fix the row, or add --skip-bad-rows.")
            case "damage" if self.allows_damage:
                self.warn(notice.message)
                self.damaged_segments += 1
            case "damage":
                raise TracetapError(f"{notice.message} To add what can be read, add --allow-damaged.")
            case "fatal":
                raise TracetapError(notice.message)
