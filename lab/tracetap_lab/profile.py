"""A profile: one engine on its hardware, as the scheduler needs to know it, and where that came from."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tracetap_capture.errors import TracetapError
from tracetap_exporters.jsonl import replacing
from tracetap_lab.scheduler.cost import StepCost

PROFILE_VERSION = 1
DEFAULT_PROFILE = "llama-8b-pro6000"
_BUILT_IN = Path(__file__).parent / "profiles"


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    profile_version: int = PROFILE_VERSION
    name: str = "unnamed"
    source: str | None = None
    """The data that was fitted, with its credit."""
    cost: StepCost
    slots: int = Field(256, ge=1)
    token_budget: int | None = Field(None, ge=1)
    """Tokens in one step. Without it, prompts are not split."""
    kv_tokens: int | None = Field(None, ge=2)
    """Without it, memory never runs out."""
    prefix_cache: bool = True
    overhead_ms: float = Field(0, ge=0)
    """What a client waits beyond the engine's own timings: HTTP, templates, tokenising."""
    tensor_parallel: int = Field(1, ge=1)
    fit: dict[str, Any] = {}
    """The range of the data, and the error on what was held out."""

    @field_validator("cost")
    @classmethod
    def _takes_time(cls, cost: StepCost) -> StepCost:
        if min(asdict(cost).values()) < 0 or cost.base_ms <= 0:
            raise ValueError("base_ms must be above 0, and no coefficient below")
        return cost

    def but(self, **changes: Any) -> "Profile":
        """A copy with the changes that are not None."""
        return self.model_copy(update={name: value for name, value in changes.items() if value is not None})

    def save(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(self.model_dump_json(indent=2).encode() + b"\n")


def built_in_profiles() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.json"))


def load_profile(name: str | Path | None = None) -> Profile:
    """Read a profile's file, or a built-in profile by its name."""
    name = name or DEFAULT_PROFILE
    path = Path(name)
    if not path.is_file():
        if str(name) not in built_in_profiles():
            raise TracetapError(
                f"No profile '{name}'. Give a file from tracetap calibrate, "
                f"or one of: {', '.join(built_in_profiles())}."
            )
        path = _BUILT_IN / f"{name}.json"
    try:
        fields = orjson.loads(path.read_text("utf-8-sig", "replace"))
        version = fields.get("profile_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > PROFILE_VERSION:
            raise TracetapError(f"{name} is a profile of version {version}. Upgrade tracetap to read it.")
        return Profile.model_validate(fields)
    except orjson.JSONDecodeError as error:
        raise TracetapError(f"{name} is not a profile: {error}. Make one with tracetap calibrate.") from None
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the file"
        raise TracetapError(f"{name} is not a profile: {place}: {fault['msg']}.") from None
