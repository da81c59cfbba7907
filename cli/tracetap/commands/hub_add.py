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
        str,
        typer.Option(
            "--as",
            metavar="KIND/SOURCE/SCENARIO/DATE",
            help="The new dataset's name. KIND is flows, samples or logs.",
        ),
    ],
    selection: Selection,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite a dataset that already has this name.")
    ] = False,
    spark: Annotated[
        str | None,
        typer.Option(
            metavar="MASTER", help="Run on this Spark master. Its executors need this machine's paths."
        ),
    ] = None,
    format: Annotated[
        str | None,
        _option(
            "Reading",
            metavar="NAME",
            help="The input format, such as azure or sharegpt. Detected by default.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        _option(
            "Reading",
            "--map",
            metavar="FIELD=COLUMN[:UNIT]",
            help="Read a record's field from this column of a table.",
        ),
    ] = None,
    time_unit: Annotated[
        str | None,
        _option(
            "Reading", metavar="s|ms|us|ns", help="Unit of timestamps that count from the start of the trace."
        ),
    ] = None,
    timezone: Annotated[
        str, _option("Reading", metavar="ZONE", help="Time zone for timestamps that have no offset.")
    ] = "UTC",
    day_first: Annotated[
        bool | None,
        _option(
            "Reading", "--day-first/--month-first", help="How to read an ambiguous date such as 01/02/2026."
        ),
    ] = None,
    skip_bad_rows: Annotated[
        bool, _option("Reading", "--skip-bad-rows", help="List bad rows and go on without them.")
    ] = False,
    allow_damaged: Annotated[
        bool,
        _option(
            "Reading",
            "--allow-damaged",
            help="Add the readable records of damaged segments, instead of stopping.",
        ),
    ] = False,
    seed: Annotated[
        int, _option("Reading", metavar="N", help="Random seed for simulated arrivals and for sampling.")
    ] = 0,
    rate: Annotated[
        float,
        _option(
            "Reading", metavar="X", min=1e-4, help="Conversations per second, for input that has no times."
        ),
    ] = 1.0,
    config: ConfigFlag = None,
    tokenizer: Annotated[
        str | None, _option("Cleaning", metavar="NAME_OR_FILE", help="Recount tokens with this tokenizer.")
    ] = None,
    join: Annotated[
        list[Path] | None,
        _option(
            "Cleaning", metavar="FILE", help="Fill in server metrics from these engine logs or OTLP spans."
        ),
    ] = None,
    join_map: Annotated[
        list[str] | None,
        _option(
            "Cleaning",
            metavar="FIELD=COLUMN[:UNIT]",
            help="Read a field from this column of the --join logs.",
        ),
    ] = None,
    no_text: NoTextFlag = False,
    no_filter: Annotated[
        bool,
        _option(
            "Cleaning",
            "--no-filter",
            help="Keep noise and bots, and flag no outliers. Prevents publishing.",
        ),
    ] = False,
    thresholds: Annotated[
        list[str] | None,
        _option(
            "Cleaning",
            "--threshold",
            metavar="NAME=N",
            help="Change a filter's threshold, such as outlier_input_tokens=32000.",
        ),
    ] = None,
    per_stratum: Annotated[
        int,
        _option(
            "Cleaning", metavar="N", min=1, help="Maximum samples for each range of input and output length."
        ),
    ] = 1000,
    licence: Annotated[
        str | None,
        _option(
            "Card",
            "--licence",
            "--license",
            metavar="ID",
            help="The data's licence, such as CC-BY-4.0, or own.",
        ),
    ] = None,
    credit: Annotated[str | None, _option("Card", help="Whom the card credits for the data.")] = None,
    usage_limits: Annotated[
        str | None, _option("Card", help="Limits on the data's use, for the card.")
    ] = None,
    model_version: Annotated[
        str | None, _option("Card", help="Model version for requests that have none.")
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Clean captures or a public trace into a dataset.

    --where keeps each whole conversation in which at least one request matches.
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
    # The card repeats some warnings, so print each only once.
    warn = lru_cache(maxsize=100)(lambda line: remark(line, "yellow"))
    with progress() as report:
        card, is_new = add(HubFolder(hub), paths, name, options, report, warn)
    if json:
        print_json(card.model_dump())
    else:
        print_table(["step", "requests"], card.cleaning.items())
    for warning in card_page.warnings(card):
        warn(warning)
    if not licence and any(source.origin == "imported" and source.is_open for source in card.sources):
        remark(f"Assumed to be a public trace under {card.licence}. For your own traffic, add --licence own.")
    remark(f"{'Added' if is_new else 'Already there, unchanged:'} {hub / card.name}")


def _zone(name: str) -> "tzinfo":
    from datetime import UTC
    from zoneinfo import ZoneInfo

    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise TracetapError(f"Unknown time zone '{name}'. Write one like Europe/Berlin.") from None
