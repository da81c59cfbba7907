"""A run's options. They are stored in its manifest, from which `--repeat` reads them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from tracetap_analysis.slo import Slo
from tracetap_record.errors import TracetapError
from tracetap_store.runs import RunManifest, read_run

MAX_IN_FLIGHT = 20_000  # further ones wait, which shows as send lag

type Positive = Annotated[float, Field(gt=0, le=1e9)]
type Pool = Literal["short", "long", "tools"]


class Options(BaseModel):
    """A field `some_name` is the flag `--some-name`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str | None = None
    seed: int = 0
    slo: str = str(Slo())
    gpus: Annotated[int, Field(ge=1)] | None = None
    timeout: Positive = 600
    force_lengths: bool = True
    completions: bool = False

    @field_validator("slo")
    @classmethod
    def _is_slo(cls, text: str) -> str:
        return str(Slo.parse(text))

    @classmethod
    def parse(cls, given: dict[str, Any], repeated: RunManifest | None = None) -> Self:
        """Flags win over the repeated run's settings. A flag that is None was not given."""
        flags = {name: value for name, value in given.items() if value is not None}
        stored = dict(repeated.settings) if repeated else {}
        if flags.get("as_recorded"):
            stored.pop("force_lengths", None)
        try:
            return cls.model_validate(stored | flags)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = "--" + str(fault["loc"][0]).replace("_", "-")
            raise TracetapError(f"Bad {flag}: {fault['msg'].removeprefix('Input ')}.") from None


class ReplayOptions(Options):
    speed: Positive = 1
    warmup: Annotated[float, Field(ge=0, le=1e9)] = 0
    start: str | None = None  # seconds from the first arrival, or a time
    duration: Positive | None = None
    sample: Annotated[float, Field(gt=0, le=1)] = 1
    max_context: Annotated[int, Field(ge=64)] | None = None
    too_long: Literal["drop", "scale"] = "drop"
    priority: Literal["record", "input", "output"] | None = None
    cold: bool = False
    find_speed: bool = False
    step_seconds: Positive = 20
    as_recorded: bool = False
    sessions: Annotated[int, Field(ge=1, le=MAX_IN_FLIGHT // 2)] | None = None
    session_header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")] = "x-session-id"

    @model_validator(mode="before")
    @classmethod
    def _as_recorded_forces_nothing(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"force_lengths": False} | given if given.get("as_recorded") else given

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        changes = {
            "--force-lengths": self.force_lengths,
            "--too-long scale": self.too_long == "scale",
            f"--priority {self.priority}": self.priority in ("input", "output"),
            "--completions": self.completions,
            "--find-speed": self.find_speed,
        }
        if self.as_recorded and (flag := next((flag for flag, is_on in changes.items() if is_on), None)):
            raise TracetapError(f"{flag} changes the requests, so it cannot go with --as-recorded.")
        if self.sessions and self.find_speed:
            raise TracetapError("--sessions and --find-speed each set the load. Use one of them.")
        return self


class StressOptions(Options):
    concurrency: list[Annotated[int, Field(ge=1, le=MAX_IN_FLIGHT // 2)]] = Field(
        default=[20, 30, 50], min_length=1
    )
    pools: list[Pool] = Field(default=["short", "long", "tools"], min_length=1)
    requests: Annotated[int, Field(ge=1)] | None = None

    @field_validator("concurrency", "pools", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if isinstance(value, str):
            return list(dict.fromkeys(value.lower().replace(",", " ").replace(";", " ").split()))
        return value


def run_to_repeat(results: Path, command: str) -> RunManifest:
    run = read_run(results)
    if not run:
        raise TracetapError(f"No run.json in {results}. Give --repeat the folder that a run wrote.")
    if run.command != command:
        raise TracetapError(f"{results} was made by another command. Use: tracetap {run.command}")
    return run
