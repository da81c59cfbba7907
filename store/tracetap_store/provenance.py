"""Where records came from, and what its licence lets us do with them."""

from pydantic import BaseModel, ConfigDict

OWN = "own"  # the operator's own traffic, or load that was generated here
UNKNOWN = "unknown"
OPEN_LICENCES = (
    *("Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "CC-BY-4.0", "CC-BY-SA-4.0", "CC0-1.0"),
    *("CDLA-Permissive-2.0", "MIT", "ODC-By-1.0"),
)
NON_COMMERCIAL_LICENCES = ("CC-BY-NC-4.0", "CC-BY-NC-SA-4.0")
# These forbid passing the data on, so `--licence` cannot replace them.
CLOSED_LICENCES = ("LMSYS-Chat-1M", "no-redistribution")


class Source(BaseModel):
    """One origin of a dataset. It names no path, since cards are passed on."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: str
    origin: str  # captured, imported or synthetic; for a run's results, that of the load which it played
    licence: str = UNKNOWN
    credit: str | None = None
    is_run: bool = False  # the results of a replay or a simulation

    @property
    def is_open(self) -> bool:
        """Whether its requests, without their text, may be shown to anyone."""
        if self.origin == "synthetic":
            return self.licence in (OWN, *OPEN_LICENCES)
        return self.origin == "imported" and self.licence in OPEN_LICENCES


def spell_licence(given: str) -> str:
    """`cc by 4.0` is CC-BY-4.0. A licence that is not listed stays as it was given."""
    known = (OWN, UNKNOWN, *OPEN_LICENCES, *NON_COMMERCIAL_LICENCES, *CLOSED_LICENCES)
    return next((name for name in known if name.lower() == "-".join(given.lower().split())), given.strip())
