"""A profile: one engine on its hardware, as the scheduler needs to know it, and where that came from."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tracetap_analysis.reports import Note
from tracetap_lab.scheduler.cost import StepCost
from tracetap_record.errors import TracetapError
from tracetap_store.documents import read_document, write_document

PROFILE_VERSION = 1
DEFAULT_PROFILE = "llama-8b-pro6000"
USABLE_MEMORY = 0.9  # Of a GPU's, as vLLM's gpu_memory_utilization commonly is.
POOR_ERROR = 0.15
_BUILT_IN = Path(__file__).parent / "profiles"


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: int = PROFILE_VERSION
    name: str = "unnamed"
    source: str | None = None
    """The data that was fitted, with its credit."""
    cost: StepCost
    slots: int = Field(default=256, ge=1)
    token_budget: int | None = Field(default=None, ge=1)
    """Tokens in one step. Without it, prompts are not split."""
    kv_tokens: int | None = Field(default=None, ge=2)
    """Without it, memory never runs out."""
    prefix_cache: bool = True
    overhead_ms: float = Field(default=0, ge=0)
    """What a client waits beyond the engine's own timings: HTTP, templates, tokenising."""
    lag_steps: float = Field(default=0, ge=0)
    """An engine that schedules ahead of its GPU makes a new request wait for the step before its own."""
    tensor_parallel: int = Field(default=1, ge=1)
    weights_gb: float | None = Field(default=None, gt=0)
    gpu_gb: float | None = Field(default=None, gt=0)
    """Memory of one GPU."""
    family: str | None = None
    """Profiles of one family differ only in their tensor-parallel size."""
    fit: dict[str, Any] = {}
    """The range of the data, and the error on what was held out."""
    others: list["Profile"] = []
    """The other replicas or set-ups that the same data held."""

    @field_validator("cost")
    @classmethod
    def _takes_time(cls, cost: StepCost) -> StepCost:
        if min(asdict(cost).values()) < 0 or cost.base_ms <= 0:
            raise ValueError("base_ms must be above 0, and no coefficient below")
        return cost

    def but(self, **changes: Any) -> "Profile":
        """A copy with the changes that are not None."""
        return self.model_copy(update={name: value for name, value in changes.items() if value is not None})

    def kv_gb(self, gpus: int) -> float:
        """What the weights leave of that many GPUs' memory."""
        return gpus * (self.gpu_gb or 0) * USABLE_MEMORY - (self.weights_gb or 0)

    def sizes(self) -> list["Profile"]:
        """This profile, and those of its family."""
        return [self, *(other for other in self.others if self.family and other.family == self.family)]

    def doubts(self) -> list[Note]:
        """What to say beside every result of a profile that predicted its own capture badly."""
        errors = self.fit.get("held_out", {}).values() if "held_out_requests" in self.fit else ()
        if (worst := max((abs(error["mean_error"]) for error in errors), default=0)) <= POOR_ERROR:
            return []
        text = f"{self.name} misses a mean of the held-out half by {worst:.0%}: do not rely on it."
        cure = "Calibrate with the engine's limits, on a capture of an engine that nothing else used."
        return [Note(text, cure, "poor_fit", is_warning=True)]

    def save(self, path: Path) -> None:
        write_document(path, self)


def built_in_profiles() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.json"))


def load_profile(name: str | Path | None = None) -> Profile:
    """Read a profile's file, or a built-in profile by its name. `NAME:PART` picks one of its `others`."""
    name = str(name or DEFAULT_PROFILE)
    if Path(name).is_file() or ":" not in name:
        return _read(name)
    name, _, part = name.partition(":")
    main = _read(name)
    # A bare `tp2` means the main profile's own family.
    for profile in (*main.sizes(), *main.others):
        if f"/{profile.name}".lower().endswith(f"/{part.lower()}"):
            return profile.but(others=[one for one in (main, *main.others) if one is not profile])
    names = ", ".join(profile.name for profile in (main, *main.others))
    raise TracetapError(f"{name} holds no profile '{part}'. It holds: {names}.")


def _read(name: str) -> Profile:
    path = Path(name)
    if not path.is_file():
        if name not in built_in_profiles():
            raise TracetapError(
                f"No profile '{name}'. Give a file from tracetap calibrate, "
                f"or one of: {', '.join(built_in_profiles())}."
            )
        path = _BUILT_IN / f"{name}.json"
    return read_document(path, Profile, PROFILE_VERSION)
