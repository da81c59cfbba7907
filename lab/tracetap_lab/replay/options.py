"""What shapes a run. These are kept in its manifest, from which `--repeat` reads them back."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from tracetap_analysis.slo import Slo
from tracetap_record.errors import TracetapError
from tracetap_store.runs import Run, read_run

MAX_IN_FLIGHT = 20_000  # requests sent or held back; further ones wait, which shows as send lag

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
    def parse(cls, given: dict[str, Any], repeated: Run | None = None) -> Self:
        """Flags win over the repeated run's settings. A flag that is None was not given."""
        flags = {name: value for name, value in given.items() if value is not None}
        try:
            return cls.model_validate((repeated.settings if repeated else {}) | flags)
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


def run_to_repeat(results: Path, command: str) -> Run:
    run = read_run(results)
    if not run:
        raise TracetapError(f"No run.json in {results}. Give --repeat the folder that a run wrote.")
    if run.command != command:
        raise TracetapError(f"{results} was made by another command. Use: tracetap {run.command}")
    return run
