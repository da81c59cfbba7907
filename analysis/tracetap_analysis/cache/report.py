"""The cache study, as one report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tracetap_analysis.cache import causes
from tracetap_analysis.cache.capacity import lru_hits, ratios, round_capacities
from tracetap_analysis.cache.prompts import Prompts
from tracetap_analysis.figures import Figure, Mark, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_analysis.stats import ratio
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress

TOP_PROMPTS, GROUPS_SHOWN = 10, 30
# For each cause: its name, its fix, and what the data needs to show it.
_CAUSES = {
    causes.EVICTED: ("evicted", "more KV memory", "cached_tokens and a replica"),
    causes.CACHE_OFF: ("cache is off", "switch prefix caching on", ""),
    causes.OTHER_REPLICA: ("another replica", "route by session or prefix", "engine.replica or instance"),
    causes.NOT_YET_COMPUTED: ("not yet computed", "send one request ahead", "cached_tokens and a replica"),
    causes.DIFFERING_OPENING: ("differing opening", "put the shared text first", "prefix.chunks"),
    causes.UNKNOWN: ("unknown", "", ""),
}

type Row = dict[str, Any]


def cache_report(
    name: str,
    found: Prompts,
    capacities: Sequence[int | None] | None,
    cache_is_off: bool,
    progress: Progress = no_progress,
) -> Report:
    prompts = found.hashed
    distinct = len({block for prompt in prompts for block in (*prompt.blocks, *prompt.reply_blocks)})
    ideal_hits, sized = lru_hits(prompts, None), []
    wanted = (capacities or round_capacities(distinct)) if prompts else ()
    for number, capacity in enumerate(wanted):
        progress("Filling caches", number, len(wanted))
        hits = ideal_hits if capacity is None or capacity >= distinct else lru_hits(prompts, capacity)
        sized.append({"blocks": capacity, **ratios(prompts, hits)})
    misses = causes.find_misses(prompts, cache_is_off)
    observed = sum(found.observed.values(), Counter[str]())
    data: Row = {
        "data": name,
        "requests": found.requests.total(),
        "hashed_requests": len(prompts),
        "hashed_prompt_tokens": sum(prompt.tokens for prompt in prompts),
        "block_references": sum(len(prompt.blocks) for prompt in prompts),
        "distinct_blocks": distinct,
        "cache_hit_ratio": ratio(observed["cached"], observed["prompt"]),
        "ideal": ratios(prompts, ideal_hits),
        "by": found.by,
        _groups_key(found.by): _groups(found, ideal_hits),
        "capacities": sized,
        "missed_tokens": {
            cause: misses.total(cause)
            for cause in _CAUSES
            if cause != (causes.EVICTED if cache_is_off else causes.CACHE_OFF)
        },
        "prompts": _top_prompts(found, misses),
    }
    return Report(
        title=f"Prefix cache in {name}",
        subtitle="; ".join(found.schemes),
        headline={
            "requests": data["requests"],
            "observed hit ratio (%)": percent(data["cache_hit_ratio"]),
            "ideal hit ratio (%)": percent(data["ideal"]["token_ratio"]),
            "distinct blocks": distinct,
        },
        notes=list(_notes(found, data)),
        tables=[table for table in _tables(data) if table.rows],
        figures=list(_figures(data)),
        data=data,
    )


def _groups(found: Prompts, ideal_hits: list[int]) -> list[Row]:
    tokens, reusable = Counter[str](), Counter[str]()
    for prompt, hits in zip(found.hashed, ideal_hits, strict=True):
        tokens[prompt.group] += prompt.tokens
        reusable[prompt.group] += prompt.tokens_in(hits)
    return [
        {
            found.by: group,
            "requests": requests,
            "cache_hit_ratio": ratio(found.observed[group]["cached"], found.observed[group]["prompt"]),
            "ideal_ratio": ratio(reusable[group], tokens[group]),
        }
        for group, requests in found.requests.most_common()
    ]


def _groups_key(by: str) -> str:
    return "scenarios" if by == "scenario" else "groups"


def _top_prompts(found: Prompts, misses: causes.Misses) -> list[Row]:
    return [
        {
            "cause": cause,
            "tokens": tokens,
            "requests": misses.requests[cause, first],
            "first_request_id": found.hashed[first].request_id,
            "example_request_id": misses.examples[cause, first],
            "opening": found.hashed[first].opening,
        }
        for (cause, first), tokens in misses.tokens.most_common(TOP_PROMPTS)
    ]


def _tables(data: Row) -> Iterator[Table]:
    by = data["by"]
    yield Table(
        f"By {by}",
        (by, "requests", "observed (%)", "ideal (%)"),
        [
            [s[by], s["requests"], percent(s["cache_hit_ratio"]), percent(s["ideal_ratio"])]
            for s in data[_groups_key(by)][:GROUPS_SHOWN]
        ],
        "Observed is cached over prompt tokens, as the engine reported them. Ideal is one "
        "cache of unlimited size.",
    )
    kinds = ("block_ratio", "token_ratio", "mean_request_ratio")
    yield Table(
        "One LRU cache, by capacity",
        ("blocks", "hit blocks", "of blocks (%)", "of tokens (%)", "mean of requests (%)"),
        [
            [
                "unlimited" if row["blocks"] is None else row["blocks"],
                row["hit_blocks"],
                *(percent(row[kind]) for kind in kinds),
            ]
            for row in data["capacities"]
        ],
    )
    if data["hashed_requests"]:
        rows = [
            _cause_row(cause, tokens, data["hashed_prompt_tokens"])
            for cause, tokens in sorted(data["missed_tokens"].items(), key=lambda item: -(item[1] or 0))
        ]
        yield Table(
            "Reusable but missed", ("cause", "tokens", "of all prompts (%)", "fix"), rows, is_leading=True
        )
    yield Table(
        "Prompts that would gain most",
        ("cause", "tokens", "requests", "first sent by", "missed by", "opening"),
        [[_CAUSES[cause][0], *rest] for cause, *rest in map(dict.values, data["prompts"])],
        is_leading=True,
    )


def _cause_row(cause: str, tokens: int | None, prompt_tokens: int) -> list[object]:
    name, cure, needs = _CAUSES[cause]
    if tokens is None:
        return [name, "unknown", None, f"(needs {needs})"]
    return [name, tokens, percent(tokens / prompt_tokens), cure]


def _notes(found: Prompts, data: Row) -> Iterator[Note]:
    if found.hashed and (data["cache_hit_ratio"] or 0) > data["ideal"]["token_ratio"]:
        yield Note(
            "The engine beat the ideal: its blocks are smaller than the hashed blocks, or its "
            "cache began warm."
        )
    if unhashed := found.requests.total() - len(found.hashed):
        yield Note(
            f"{plural(unhashed, 'record lacks', 'records lack')} prefix.hashes or prompt_tokens. "
            "Such records count only in the observed ratio."
        )
    if len(found.schemes) > 1:
        text = f"The hashes are of {len(found.schemes)} schemes, and sharing between schemes cannot be seen."
        yield Note(
            text, "Give every sidecar the same TRACETAP_SECRET and --tokenizer.", "mixed_schemes", True
        )
    if any(prompt.is_in_bytes for prompt in found.hashed):
        yield Note(
            "The hashes are of bytes, so their token counts are estimates.", "Capture with --tokenizer."
        )
    if found.hashed and all(prompt.cached_tokens is None for prompt in found.hashed):
        yield Note(
            "No record has cached_tokens, so 'unknown' covers all reusable tokens, whether they "
            "were hit or not."
        )


def _figures(data: Row) -> Iterator[Figure]:
    if sized := sorted((row for row in data["capacities"] if row["blocks"]), key=lambda row: row["blocks"]):
        levels = {"ideal": data["ideal"]["token_ratio"], "observed": data["cache_hit_ratio"]}
        yield Figure(
            "capacity",
            "lines",
            "Hit ratio against capacity",
            "capacity (blocks)",
            "prompt tokens hit (%)",
            [Series("LRU", [row["blocks"] for row in sized], [percent(row["token_ratio"]) for row in sized])],
            log_x=True,
            marks=[Mark(label, y=percent(level)) for label, level in levels.items() if level is not None],
        )
    by, series = data["by"], []
    for kind, key in (("observed", "cache_hit_ratio"), ("ideal", "ideal_ratio")):
        known = [row for row in data[_groups_key(by)][:GROUPS_SHOWN] if row[key] is not None]
        series.append(Series(kind, [row[by] for row in known], [percent(row[key]) for row in known]))
    yield Figure(_groups_key(by), "bars", f"Hit ratio by {by}", "prompt tokens hit (%)", "", series)
