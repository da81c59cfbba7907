from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.output import JsonFlag, print_json, print_table, progress, remark
from tracetap_record.errors import TracetapError

if TYPE_CHECKING:
    from datetime import tzinfo

NoTextFlag = Annotated[bool, typer.Option("--no-text", help="Leave out all text, and keep sizes and hashes.")]


def _option(panel: str, *names: str, help: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


@with_selection
def add(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Capture folders, S3 prefixes, sidecars, files or datasets."),
    ],
    name: Annotated[
        str, typer.Option("--as", metavar="KIND/SOURCE/SCENARIO/DATE", help="KIND: flows, samples or logs.")
    ],
    selection: Selection,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a different dataset of that name.")
    ] = False,
    spark: Annotated[str | None, typer.Option(metavar="MASTER", help="Clean and sort on Spark.")] = None,
    format: Annotated[
        str | None,
        _option("Reading", metavar="NAME", help="Such as azure or sharegpt. By default the content decides."),
    ] = None,
    columns: Annotated[
        list[str] | None, _option("Reading", "--map", metavar="FIELD=COLUMN[:UNIT]", help="Read any table.")
    ] = None,
    time_unit: Annotated[
        str | None, _option("Reading", metavar="s|ms|us|ns", help="Of times that count from a start.")
    ] = None,
    timezone: Annotated[str, _option("Reading", metavar="ZONE", help="Of times that name none.")] = "UTC",
    day_first: Annotated[
        bool | None, _option("Reading", "--day-first/--month-first", help="How to read 01/02/2026.")
    ] = None,
    skip_bad_rows: Annotated[
        bool, _option("Reading", "--skip-bad-rows", help="List bad rows and go on without them.")
    ] = False,
    allow_damaged: Annotated[
        bool, _option("Reading", "--allow-damaged", help="Add what can be read of damaged segments.")
    ] = False,
    seed: Annotated[
        int, _option("Reading", metavar="N", help="For simulated arrivals and sample pools.")
    ] = 0,
    rate: Annotated[
        float, _option("Reading", metavar="X", min=1e-4, help="Simulated arrivals: conversations a second.")
    ] = 1.0,
    config: ConfigFlag = None,
    tokenizer: Annotated[
        str | None, _option("Cleaning", metavar="NAME_OR_FILE", help="Recount tokens with this one.")
    ] = None,
    join: Annotated[
        list[Path] | None, _option("Cleaning", metavar="FILE", help="Engine logs or OTLP spans to join.")
    ] = None,
    join_map: Annotated[
        list[str] | None,
        _option("Cleaning", metavar="FIELD=COLUMN[:UNIT]", help="The columns of those logs."),
    ] = None,
    no_text: NoTextFlag = False,
    no_filter: Annotated[
        bool,
        _option(
            "Cleaning", "--no-filter", help="Keep noise and bots, and flag no outliers. Bars publishing."
        ),
    ] = False,
    thresholds: Annotated[
        list[str] | None,
        _option("Cleaning", "--threshold", metavar="NAME=N", help="Such as outlier_input_tokens=32000."),
    ] = None,
    per_stratum: Annotated[
        int, _option("Cleaning", metavar="N", min=1, help="The most samples a stratum keeps.")
    ] = 1000,
    licence: Annotated[
        str | None, _option("Card", "--licence", "--license", metavar="ID", help="Such as CC-BY-4.0, or own.")
    ] = None,
    credit: Annotated[str | None, _option("Card", help="Whom to credit.")] = None,
    usage_limits: Annotated[str | None, _option("Card", help="What readers may not do.")] = None,
    model_version: Annotated[str | None, _option("Card", help="For requests that record none.")] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Clean captures or a public trace into a dataset.

    --where keeps each whole conversation in which a request meets it.
    """
    from tracetap_capture.settings import load_section
    from tracetap_hub import card_page
    from tracetap_hub.adding import add
    from tracetap_hub.adding.options import AddOptions
    from tracetap_hub.cleaning.cleaner import CleaningSettings
    from tracetap_hub.cleaning.filters import parse_thresholds
    from tracetap_store.hub_folder import HubFolder
    from tracetap_store.importers.columns import parse_mapping
    from tracetap_store.importers.context import ImportOptions

    settings = load_section(
        CleaningSettings, config, tokenizer=tokenizer, content="none" if no_text else None
    )
    mapping = parse_mapping(columns or [])
    options = AddOptions(
        settings=settings,
        reading=ImportOptions(
            format, mapping, time_unit, _zone(timezone), day_first, seed, rate, settings.secret
        ),
        thresholds=None if no_filter else parse_thresholds(thresholds or []),
        logs=tuple(join or ()),
        log_columns=parse_mapping(join_map or []),
        selection=selection,
        allows_damage=allow_damaged,
        per_stratum=per_stratum,
        licence=licence,
        credit=credit,
        usage_limits=usage_limits,
        model_version=model_version,
        skips_bad_rows=skip_bad_rows,
        replaces=replace,
        spark=spark,
    )
    warn = lru_cache(maxsize=100)(lambda line: remark(line, "yellow"))  # The card repeats some warnings.
    with progress() as report:
        card, is_new = add(HubFolder(hub), paths, name, options, report, warn)
    if json:
        print_json(card.model_dump())
    else:
        print_table(["step", "requests"], card.cleaning.items())
    for warning in card_page.warnings(card):
        warn(warning)
    if not licence and any(source.origin == "imported" and source.is_open for source in card.sources):
        remark(
            f"Taken for a public trace under {card.licence}. If it is your own traffic, add --licence own."
        )
    remark(f"{'Added' if is_new else 'Already there, unchanged:'} {hub / card.name}")


def _zone(name: str) -> "tzinfo":
    from datetime import UTC
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise TracetapError(f"No time zone '{name}'. Write one like Europe/Berlin.") from None
