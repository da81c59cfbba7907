"""Flags that the commands which model an engine share."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracetap.flags.units import milliseconds, size_bytes
from tracetap_record.errors import TracetapError

if TYPE_CHECKING:
    from tracetap_lab.profile import Profile

UNCHECKED = "Not checked against a real engine"


def _percent(text: object) -> float:
    """Parse a share: 95, 95% and 0.95 all give 0.95."""
    number = float(str(text).strip().removesuffix("%"))
    share = number if number < 1 and "%" not in str(text) else number / 100
    if not 0.01 < share <= 1:
        raise typer.BadParameter(f"'{text}' is not a percentage above 1 and up to 100, such as 95")
    return share


def _gigabytes(text: object) -> float:
    """Parse a size into gigabytes. A bare number is in gigabytes already."""
    spelled = str(text).strip()
    if (gigabytes := size_bytes(spelled + "GB" * spelled[-1:].isdigit()) / 1e9) <= 0:
        raise typer.BadParameter(f"'{text}' must be above 0")
    return gigabytes


def _gpu_gigabytes(text: object) -> float:
    """A GPU that is sold as "80 GB" has 80 GiB, so 80, 80GB and 80Gi all mean that."""
    return round(_gigabytes(re.sub(r"(?i)(?<=\d)\s*(gb?)?$", "GiB", str(text).strip())), 1)


def gpu_memory_option(panel: str) -> Any:
    text = "One GPU's memory as advertised, such as 80 or 80GB."
    return typer.Option(parser=_gpu_gigabytes, metavar="GB", help=text, rich_help_panel=panel)


def weights_option(panel: str) -> Any:
    text = "The size of the model's weights, such as 141 or 131GiB."
    return typer.Option(parser=_gigabytes, metavar="GB", help=text, rich_help_panel=panel)


SpeedFlag = Annotated[
    float,
    typer.Option(metavar="X", min=1e-6, max=1e6, help="Let requests arrive this many times faster."),
]
ProfileFlag = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="PROFILE",
        help="A file from `tracetap calibrate`, or a built-in profile's name. Default: llama-8b-pro6000.",
    ),
]
ProfilesFlag = Annotated[
    list[str],
    typer.Option(
        "--profile",
        metavar="PROFILE...",
        help="Files from `tracetap calibrate`, or built-in names: one for each measured size.",
    ),
]
SlotsFlag = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The most requests in one batch (vLLM: max_num_seqs).")
]
TokenBudgetFlag = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="The most tokens in one step (vLLM: max_num_batched_tokens)."),
]
KvTokensFlag = Annotated[int | None, typer.Option(metavar="N", min=2, help="Tokens that fit in KV memory.")]
PrefixCacheFlag = Annotated[
    bool | None,
    typer.Option("--prefix-cache/--no-prefix-cache", help="Reuse the KV state of shared prefixes."),
]
AttainFlag = Annotated[
    float,
    typer.Option(
        parser=_percent, metavar="PERCENT", help="The percentage of requests that must meet the SLO."
    ),
]
TransferFlag = Annotated[
    float,
    typer.Option(
        parser=milliseconds,
        metavar="MS",
        help="Time to copy the KV state of 1,000 tokens between pools, or from CPU memory.",
        rich_help_panel=UNCHECKED,
    ),
]


def split_profiles(
    arguments: list[str], names: list[str], changes: dict[str, Any]
) -> tuple[list[str], list["Profile"]]:
    """Return the sources and all sizes of the profiles. In `--profile A B`, Typer passes B as an argument."""
    from tracetap_lab.profile import is_profile, load_profile

    sources = [argument for argument in arguments if not is_profile(argument)]
    if not sources:
        raise TracetapError("Only profiles were given. Also name the traffic: a capture folder or a trace.")
    given = [load_profile(name) for name in (*names, *filter(is_profile, arguments))]
    return sources, [size.but(**changes) for profile in given for size in profile.sizes()]
