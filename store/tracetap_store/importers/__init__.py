"""Other people's formats, as records. A new one is a function from rows to records, and a line in FORMATS."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.record import SCHEMA_VERSION, Record
from tracetap_store.importers import columns, conversations, traces
from tracetap_store.importers.cells import BadRow, Row, column_key
from tracetap_store.importers.context import Context, ImportOptions
from tracetap_store.importers.rows import read_rows

HEAD_ROWS = 100


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    signs: tuple[str, ...]  # A file that has all the columns of any one of these is in this format.
    convert: Callable[[Row, Context], Iterator[Record]]
    licence: str = "unknown"
    credit: str | None = None

    def fits(self, keys: set[str]) -> bool:
        return any(all(column_key(name) in keys for name in sign.split(",")) for sign in self.signs)


def _own_record(row: Row, _: Context) -> Iterator[Record]:
    yield row.as_record()


RECORDS = Format(
    "records",
    (
        "request_id,arrival_order",
        "request_id,schema_version",
        "request_id,record",
        "request_id,timestamp,messages,completion",
    ),
    _own_record,
)
TABLE = Format("table", ("prompt_tokens,completion_tokens",), columns.mapped)
# In the order in which they are tried: a format comes before one whose columns it also has.
FORMATS = {
    entry.name: entry
    for entry in (
        RECORDS,
        Format(
            "azure",
            ("TIMESTAMP,ContextTokens,GeneratedTokens",),
            traces.azure,
            "CC-BY-4.0",
            "Azure LLM inference traces (Azure/AzurePublicDataset); Patel et al., Splitwise, ISCA 2024",
        ),
        Format(
            "burstgpt",
            ("Timestamp,Request tokens,Response tokens",),
            traces.burstgpt,
            "CC-BY-4.0",
            "BurstGPT (HPMLL/BurstGPT); Wang et al., KDD 2025",
        ),
        Format(
            "bailian",
            ("chat_id,parent_chat_id,input_length",),
            traces.bailian,
            "Apache-2.0",
            "Qwen-Bailian (alibaba-edu/qwen-bailian-usagetraces-anon); Wang et al., ATC 2025",
        ),
        # Our own exports say where each row came from, so that they cannot pass for the public trace.
        Format("exported", ("timestamp,input_length,output_length,origin",), traces.mooncake),
        Format(
            "mooncake",
            ("timestamp,input_length,output_length,hash_ids",),
            traces.mooncake,
            "Apache-2.0",
            "Mooncake (kvcache-ai/Mooncake); Qin et al., FAST 2025",
        ),
        Format("aiperf", ("timestamp,input_length,output_length",), traces.mooncake),
        Format("vidur", ("arrived_at,num_prefill_tokens,num_decode_tokens",), traces.vidur),
        Format("vllm-timings", ("input_toks,output_toks,queued_ts,first_token_ts",), traces.vllm_timings),
        Format(
            "wildchat",
            ("conversation,conversation_hash", "conversation,timestamp,detoxify_moderation"),
            conversations.wildchat,
            "ODC-By-1.0",
            "WildChat (allenai)",
        ),
        Format(
            "lmsys",
            ("conversation,conversation_id,model",),
            conversations.lmsys,
            "LMSYS-Chat-1M",
            "LMSYS-Chat-1M (lmsys/lmsys-chat-1m)",
        ),
        Format("sharegpt", ("conversations", "conversation"), conversations.sharegpt),
        Format(
            "longbench",
            ("context,input,answers", "context,question,choice_A"),
            conversations.longbench,
            credit="LongBench (THUDM/LongBench)",
        ),
        TABLE,
    )
}


def recognise(path: Path, options: ImportOptions) -> Format:
    """The format that was named, else the one whose columns the file's first row has."""
    if named := _named(options):
        return named
    keys: set[str] = set()
    for row in islice(read_rows(path, lambda keys: _fitting(keys) is not None), HEAD_ROWS):
        if found := _fitting(row.keys()):
            return found
        keys = keys or row.keys()
    if not keys:
        raise TracetapError(f"{path} holds no rows of CSV, JSON or Parquet.")
    seen = f" (its columns: {', '.join(sorted(keys)[:12])})"
    raise TracetapError(
        f"{path} is in no known format{seen}. Give it to tracetap hub add with "
        "--map timestamp=COLUMN --map prompt_tokens=COLUMN --map completion_tokens=COLUMN"
    )


def import_file(path: Path, form: Format, options: ImportOptions) -> Iterator[tuple[int, Record | BadRow]]:
    """Each record, or what is wrong with its row, beside the line's number."""
    rows = read_rows(path, lambda keys: columns.fits(keys, options) if form is TABLE else form.fits(keys))
    head = list(islice(rows, HEAD_ROWS))
    context = Context(options, head, _namespace(form, options, head))
    order = 0
    for row in chain(head, rows):
        try:
            records = list(form.convert(row, context))
        except BadRow as fault:
            yield row.line, fault
            continue
        for record in records:
            if form is not RECORDS:
                record["schema_version"], record["arrival_order"] = SCHEMA_VERSION, order
                record["request_id"] = f"{form.name}-{context.namespace}-{order}"
                record.setdefault("origin", "imported")
                order += 1
            yield row.line, record


def _named(options: ImportOptions) -> Format | None:
    name = (options.format or "").lower().removeprefix("qwen-")
    if name in ("", "csv", "jsonl"):
        return TABLE if options.columns else None
    if name not in FORMATS:
        raise TracetapError(f"No format '{options.format}'. Choose from: {', '.join(FORMATS)}.")
    if options.columns and name != TABLE.name:
        raise TracetapError(f"The format {name} has fixed columns. Leave out --format or --map.")
    return FORMATS[name]


def _fitting(keys: set[str]) -> Format | None:
    return next((form for form in FORMATS.values() if form.fits(keys)), None)


def _namespace(form: Format, options: ImportOptions, head: list[Row]) -> str:
    """A file's ids mean nothing in another file. This name follows its meaning, not its spelling."""
    digest, context = hashlib.blake2b(digest_size=6), Context(options, head, "")
    for row in head:
        with suppress(BadRow):
            digest.update(orjson.dumps(list(form.convert(row, context))))
    return digest.hexdigest()
