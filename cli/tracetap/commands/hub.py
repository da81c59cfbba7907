"""Make, find, export and publish datasets."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from tracetap.commands.hub_add import NoTextFlag, add
from tracetap.flags.config import ConfigFlag
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.output import JsonFlag, print_json, print_table, progress, remark
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_store.hub_folder import HubFolder

TABLE_ROWS = 50

NameArgument = Annotated[
    str, typer.Argument(metavar="NAME", help="A dataset's name: KIND/SOURCE/SCENARIO/DATE.")
]

hub = typer.Typer(no_args_is_help=True, help=__doc__)
hub.command()(add)


@hub.callback()
def _before_the_command(context: typer.Context, hub: HubFlag = DEFAULT_HUB) -> None:
    # --hub may stand before the command as well as after it.
    context.default_map = {str(context.invoked_subcommand): {"hub": hub}}


@hub.command()
def ls(
    prefix: Annotated[
        str, typer.Argument(help="List only names that start with this, such as flows/prod.")
    ] = "",
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """List the datasets."""
    from tracetap_hub.query import list_datasets

    datasets = list_datasets(HubFolder(hub), prefix)
    if json:
        print_json(datasets)
    elif datasets:
        columns = ["name", "requests", "mean_input", "mean_output", "unit", "licence"]
        print_table([c.replace("_", " ") for c in columns], ([row[c] for c in columns] for row in datasets))
    if not datasets:
        remark(f"No datasets in {hub / prefix}. See: tracetap hub add --help")


@hub.command()
def show(name: NameArgument, hub: HubFlag = DEFAULT_HUB, json: JsonFlag = False) -> None:
    """Print a dataset's card."""
    from tracetap_hub import card_page
    from tracetap_store.card import read_card

    card = read_card(HubFolder(hub).find(name))
    if json:
        print_json(card.model_dump())
        return
    print_table(["item", card.name], card_page.required_items(card) + card_page.further_items(card))
    if card.statistics and card.statistics.strata:
        print_table(["stratum, in tokens", "requests"], card.statistics.strata.items())
    print_table(["cleaning step", "requests"], card.cleaning.items())
    for warning in card_page.warnings(card):
        remark(warning, "yellow")


@hub.command()
def query(
    sql: Annotated[
        str | None, typer.Argument(metavar="[SQL]", help="A SELECT on the tables requests and datasets.")
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A dataset's name, or its first parts, such as flows/prod."),
    ] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this scenario, such as chat or code.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(metavar="ID", help="Only the conversation with this session_id.")
    ] = None,
    trace_id: Annotated[
        str | None, typer.Option(metavar="ID", help="One trace, by its id or the first 8 characters.")
    ] = None,
    flag: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Only requests with this flag, such as error or outlier_long."),
    ] = None,
    min_input: Annotated[int | None, typer.Option(metavar="TOKENS", help="Minimum prompt length.")] = None,
    max_input: Annotated[int | None, typer.Option(metavar="TOKENS", help="Maximum prompt length.")] = None,
    min_output: Annotated[int | None, typer.Option(metavar="TOKENS", help="Minimum reply length.")] = None,
    max_output: Annotated[int | None, typer.Option(metavar="TOKENS", help="Maximum reply length.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only requests that arrived at or after this time.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only requests that arrived before this time.")
    ] = None,
    where: Annotated[
        str | None, typer.Option("--sql-where", metavar="SQL", help="An extra SQL condition on the requests.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=2**53,
            help=f"Maximum rows. The default is {TABLE_ROWS}, or all with --json.",
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Find requests in the index, by filters or read-only SQL."""
    from tracetap_hub.query import filter_sql, run_query

    filters = {
        "dataset": dataset,
        "scenario": scenario,
        "session": session,
        "trace_id": trace_id,
        "flag": flag,
    }
    bounds = {
        "min_input": min_input,
        "max_input": max_input,
        "min_output": min_output,
        "max_output": max_output,
    }
    filtered, values = filter_sql({**filters, **bounds, "since": since, "until": until}, where)
    if sql and (values or where):
        raise TracetapError("Give SQL or filters, not both.")
    with run_query(HubFolder(hub), sql or filtered, values) as (columns, rows):
        if json:
            _print_json_list(dict(zip(columns, row, strict=True)) for row in islice(rows, limit))
            return
        print_table(columns, shown := list(islice(rows, limit or TABLE_ROWS)))
        if not shown:
            remark("No row matches. For names, scenarios and flags, see hub ls and hub show.")
        elif next(rows, None):
            remark("There are more rows. Use --limit N, or --json for all.")


def _print_json_list(rows: Iterable[object]) -> None:
    """Print one row per line, without holding all rows in memory."""
    separator = "["
    for row in rows:
        print(separator, end="", flush=True)
        print_json(row, indent=False)
        separator = ","
    print("[]" if separator == "[" else "]")


@hub.command()
def export(
    name: NameArgument,
    format: Annotated[
        str, typer.Option(metavar="jsonl|parquet|aiperf|guidellm|vidur", help="The format to write.")
    ],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The file to write, or a folder for Parquet.")],
    with_flagged: Annotated[
        bool, typer.Option("--all", help="Also export errors, aborts and outliers.")
    ] = False,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Write a dataset for another tool."""
    from tracetap_hub.exports import FLAGGED, export

    with progress() as report:
        done = export(HubFolder(hub), name, format, out, with_flagged=with_flagged, progress=report)
    if json:
        print_json(done)
    remark(f"Wrote {plural(done.written, 'request')} to {out}.")
    for reason, count in done.left_out.items():
        remark(f"Left out {count:,} {reason}{'; --all keeps them' if reason == FLAGGED else ''}.", "yellow")
    if done.usage:
        remark(f"Load it with: {done.usage}")


@hub.command()
def publish(
    name: NameArgument,
    tier: Annotated[
        str,
        typer.Option(
            metavar="public|registered|internal", help="The tier, which decides who may read the dataset."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The tier's folder. It can hold many datasets.")],
    no_text: NoTextFlag = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the names and notes that would be exposed, and stop.")
    ] = False,
    config: ConfigFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Publish a dataset in a tier's folder, with a catalogue page."""
    from tracetap_capture.settings import load_section
    from tracetap_hub import card_page
    from tracetap_hub.cleaning.cleaner import CleaningSettings
    from tracetap_hub.publishing import publish

    settings = load_section(CleaningSettings, config, content="none" if no_text else None)

    def list_free_text(values: dict[str, list[str]]) -> bool:
        remark("Apart from any conversations, readers will see this text:")
        for field, texts in values.items():
            remark(f"  {field}: " + ", ".join(f'"{text}"' for text in texts))
        return not dry_run

    with progress() as report:
        card = publish(HubFolder(hub), name, tier, out, settings, report, list_free_text)
    if json:
        print_json(card.model_dump())
    for warning in card_page.warnings(card):
        remark(warning, "yellow")
    if dry_run:
        remark("Nothing was published. To publish, leave out --dry-run.")
    else:
        remark(f"Published {card.name} in the {card.tier} tier. Open {out / 'index.html'}")


@hub.command()
def rm(
    names: Annotated[
        list[str], typer.Argument(metavar="NAME...", help="The datasets' full names, as hub ls shows them.")
    ],
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Delete datasets and their rows in the index. Their exports and publications stay."""
    from tracetap_hub.removing import remove_datasets

    copies = remove_datasets(HubFolder(hub), names)
    if json:
        print_json({"removed": names, "copies": [copy.path for copy in copies]})
    remark(f"Removed {', '.join(names)}.")
    for copy in copies:
        remark(f"A copy of {copy.dataset} remains in {copy.path}.", "yellow")


@hub.command()
def check(
    datasets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME_OR_FOLDER]...", help="What to check. The default is the whole hub."),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Check datasets against the contribution spec."""
    from tracetap_hub.check import check_all

    with progress() as report:
        results = check_all(HubFolder(hub), datasets or [], report)
    if json:
        print_json(results)
    else:
        rows = [(r.dataset, line) for r in results for line in r.faults or [" ".join(["ok.", *r.warnings])]]
        print_table(["dataset", "result"], rows)
    if any(result.faults for result in results):
        raise typer.Exit(1)


@hub.command()
def reindex(hub: HubFlag = DEFAULT_HUB) -> None:
    """Rebuild the index from the datasets' files."""
    from tracetap_hub import index

    with progress() as report:
        index.reindex(HubFolder(hub), report)
    remark(f"Rebuilt the index of {hub}.")
