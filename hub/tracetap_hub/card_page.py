"""A card as text: the items that `hub show` and the catalogue list, and the dataset's README."""

import re

from tracetap_record.plurals import plural
from tracetap_store.card import Card, Spread, Statistics
from tracetap_store.provenance import NON_COMMERCIAL_LICENCES, OPEN_LICENCES, OWN, UNKNOWN

type Item = tuple[str, str]

_CLOCKS = {"relative": "the source gives no date", "simulated": "arrival times are simulated"}
_LICENCES = {
    OWN: "own (the publisher's own data)",
    UNKNOWN: "unknown (for the internal tier only)",
    **{
        name: f"{name} (spdx.org/licenses/{name}.html)" for name in (*OPEN_LICENCES, *NON_COMMERCIAL_LICENCES)
    },
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def required_items(card: Card) -> list[Item]:
    statistics = card.statistics or Statistics()
    flagged = f" ({statistics.flagged:,} flagged)" if statistics.flagged else ""
    return [
        ("Time range", _time_range(card)),
        ("Request count", f"{card.request_count or 0:,}{flagged}"),
        ("Mean input length", _length(statistics.input, card)),
        ("Mean output length", _length(statistics.output, card)),
        ("Model version", card.model_version or ""),
        ("Scrubbing notes", card.scrubbing_notes or ""),
        ("Usage limits", card.usage_limits or ""),
    ]


def further_items(card: Card) -> list[Item]:
    statistics = card.statistics or Statistics()
    sources = [
        f"{'a run of ' if source.is_run else ''}{source.credit or f'{source.origin} ({source.format})'}"
        for source in card.sources
    ]
    items = [
        ("Source", "; ".join(sources)),
        ("Licence", _LICENCES.get(card.licence or "", card.licence or "")),
        ("Tokenizer", card.tokenizer or "none: any token counts come from the source"),
        ("Seeds", _listed(card.seeds) or "none: nothing was drawn at random"),
        ("Content hash", card.content_hash or ""),
        ("Scenarios", _listed(statistics.scenarios)),
        ("Flags", _listed(statistics.flags)),
        ("Placeholders", _listed(statistics.replacements)),
        ("Engine settings", ", ".join(f"{name} {value}" for name, value in card.engine_settings.items())),
        ("Thresholds", _listed(card.thresholds)),
    ]
    return [item for item in items if item[1]]


def warnings(card: Card) -> list[str]:
    """What a reader must know before comparing results."""
    notes = list(card.notes)
    if card.mixed_model_versions:
        notes.insert(0, "Mixed model versions: lengths and timings may not be comparable across requests.")
    if not card.filtered:
        notes.append("Unfiltered: noise and bots were kept, and outliers are not flagged.")
    if card.sample_rate < 1:
        notes.append(
            f"The capture kept {card.sample_rate:.0%} of conversations, so the real load was higher."
        )
    if card.time_range and card.time_range.clock == "simulated":
        notes.append("Arrival times are simulated: the source has none.")
    if card.statistics and "simulated_engine" in card.statistics.flags:
        notes.append("A simulated engine answered, so the timings are modelled, not measured.")
    if card.length_unit == "bytes":
        notes.append("Lengths are bytes of text: the source has no token counts, and no tokenizer was given.")
    return notes


def readme(card: Card) -> str:
    statistics = card.statistics or Statistics()
    sections = [
        f"# {_escaped(card.name)}",
        *(f"> **Note.** {_escaped(note)}" for note in warnings(card)),
        _table(("Item", "Value"), required_items(card) + further_items(card)),
        " ".join(f"![{_escaped(path)}]({path})" for path in card.plots),
    ]
    for title, heading, counts in (
        ("Strata", "Tokens", statistics.strata),
        ("Cleaning", "Step", card.cleaning),
    ):
        if counts:
            sections += [
                f"## {title}",
                _table((heading, "Count"), [(n, f"{c:,}") for n, c in counts.items()]),
            ]
    return "\n\n".join(sections) + "\n"


def _time_range(card: Card) -> str:
    if not (span := card.time_range):
        return ""
    duration = "" if span.duration_s is None else f"{span.duration_s:,.3f} s"
    details = "; ".join(filter(None, (duration, _CLOCKS.get(span.clock))))
    return f"{span.start} to {span.end}" + (f" ({details})" if details else "")


def _length(spread: Spread | None, card: Card) -> str:
    if not spread:
        return "not recorded by the source"
    share = (
        "" if spread.requests == card.request_count else f"; known for {plural(spread.requests, 'request')}"
    )
    return f"{spread.mean:,.2f} {spread.unit} (median {spread.p50:,.0f}, p99 {spread.p99:,.0f}{share})"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _table(heading: Item, rows: list[Item]) -> str:
    lines = [heading, ("---", "---"), *((_escaped(name), _escaped(value)) for name, value in rows)]
    return "\n".join(f"| {name} | {value} |" for name, value in lines)


def _escaped(text: str) -> str:
    """Escape Markdown, since clients choose values such as the model's name."""
    visible = "".join(character if character.isprintable() else " " for character in text)
    return _MARKDOWN.sub(r"\\\g<0>", visible)
