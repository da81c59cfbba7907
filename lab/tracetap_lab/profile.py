"""A profile: the speed and limits of one engine on its hardware, and the data that they came from."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from tracetap_lab.step_cost import StepCost
from tracetap_record.errors import TracetapError
from tracetap_store.documents import read_document, write_document

PROFILE_VERSION = 2  # Version 1 had only linear costs, and could lack `kv_tokens`. It is read as it is.
DEFAULT_PROFILE = "llama-8b-pro6000"
FALLBACK_KV_TOKENS = 500_000
_BUILT_IN = Path(__file__).parent / "profiles"


class _FittedRange(BaseModel):
    batch_size: tuple[int, int]
    prompt_tokens: tuple[int, int]
    output_tokens: tuple[int, int]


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
    """Missing only in old or hand-written files: see `with_kv_tokens`."""
    prefix_cache: bool = True
    overhead_ms: float = Field(default=0, ge=0)
    """What a client waits beyond the engine's own timings: HTTP, templates, tokenising."""
    lag_steps: float = Field(default=0, ge=0)
    """An engine that schedules ahead of its GPU makes a new request wait for the step before its own."""
    unreported_hits: tuple[Annotated[float, Field(ge=0, le=1)], ...] = ()
    """Equally likely shares of a prompt that were cached, judged from TTFT in a capture without cache counts.

    They apply only to traces that have neither hashes nor cached-token counts.
    """
    tensor_parallel: int = Field(default=1, ge=1)
    weights_gb: float | None = Field(default=None, gt=0)
    gpu_gb: float | None = Field(default=None, gt=0)
    """Memory of one GPU."""
    usable_memory: float = Field(default=0.9, gt=0, le=1)
    """The share of that memory which holds weights and KV state."""
    family: str | None = None
    """Profiles of one family differ only in their tensor-parallel size."""
    fit: dict[str, Any] = {}
    """The range of the data, and the error on what was held out."""
    others: list["Profile"] = []
    """The other replicas or set-ups that the same data held."""
    is_built_in: bool = Field(default=False, exclude=True)
    kv_is_assumed: bool = Field(default=False, exclude=True)

    @field_validator("cost")
    @classmethod
    def _check_cost(cls, cost: StepCost) -> StepCost:
        if min(cost.coefficients) < 0 or cost.base_ms <= 0:
            raise ValueError("base_ms must be above 0, and no coefficient may be negative")
        if not 0 < cost.decoder_power <= 4:
            raise ValueError("decoder_power must be above 0 and at most 4")
        tokens = [point[0] for point in cost.prefill_curve]
        if tokens != sorted(set(tokens)) or any(
            count < 1 or factor < 0 for count, factor in cost.prefill_curve
        ):
            raise ValueError(
                "prefill_curve must be in rising order of tokens from 1, with no negative factor"
            )
        return cost

    @field_validator("fit")
    @classmethod
    def _check_range(cls, fit: dict[str, Any]) -> dict[str, Any]:
        if "range" not in fit:
            return fit
        return fit | {"range": _FittedRange.model_validate(fit["range"]).model_dump(mode="json")}

    def but(self, **changes: Any) -> "Profile":
        """A copy with the changes that are not None."""
        return self.model_copy(update={name: value for name, value in changes.items() if value is not None})

    @property
    def kv_capacity(self) -> int:
        return self.kv_tokens or FALLBACK_KV_TOKENS

    def with_kv_tokens(self, largest_request: int) -> "Profile":
        """Give a profile that lacks a KV capacity an assumed one: the most that its capture can have held."""
        if self.kv_tokens:
            return self
        tokens = FALLBACK_KV_TOKENS
        if fitted := self.fitted_range():
            prompt, output = (fitted[name][1] for name in ("prompt_tokens", "output_tokens"))
            tokens = fitted["batch_size"][1] * (prompt + output)
        return self.but(kv_tokens=max(tokens, largest_request), kv_is_assumed=True)

    def fitted_range(self) -> dict[str, list[int]] | None:
        """The lowest and highest batch size, prompt length and output length that were fitted."""
        return self.fit.get("range")

    def kv_gb(self, gpus: int) -> float:
        """The memory that is left for KV state once the weights are loaded on that many GPUs."""
        return gpus * (self.gpu_gb or 0) * self.usable_memory - (self.weights_gb or 0)

    def sizes(self) -> list["Profile"]:
        """This profile, and those of its family."""
        return [self, *(other for other in self.others if self.family and other.family == self.family)]

    def save(self, path: Path) -> None:
        write_document(path, self)


def built_in_profiles() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.json"))


def is_profile(name: str) -> bool:
    """Whether a command's argument names a profile, and not a source of records."""
    path = Path(name if Path(name).exists() else name.partition(":")[0])
    if not path.is_file():
        return str(path) in built_in_profiles() and not path.exists()
    with path.open("rb") as file:
        return b'"base_ms"' in file.read(4096)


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
    if Path(name).is_file():
        return read_document(Path(name), Profile, PROFILE_VERSION)
    if name not in built_in_profiles():
        raise TracetapError(
            f"No profile '{name}'. Give a file from tracetap calibrate, "
            f"or one of: {', '.join(built_in_profiles())}."
        )
    profile = read_document(_BUILT_IN / f"{name}.json", Profile, PROFILE_VERSION)
    return profile.but(is_built_in=True, others=[other.but(is_built_in=True) for other in profile.others])
