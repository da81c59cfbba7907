"""Hubs for tests. Commands run in this process, which spares each the imports."""

from dataclasses import dataclass
from pathlib import Path

import orjson
import zstandard
from typer.testing import CliRunner

from tests.support.records import make_record
from tracetap.main import build_app
from tracetap_store.data import read
from tracetap_store.jsonl import write_records

NAME = "flows/prod/chat/2026-03-02"


@dataclass
class Hub:
    folder: Path  # for inputs and outputs; the hub itself is at `root`

    @property
    def root(self):
        return self.folder / "datasets"

    def run(self, *args):
        """The result of `tracetap hub ARGS`. A refusal is raised as TracetapError."""
        words = ["hub", *map(str, args), "--hub", str(self.root)]
        result = CliRunner().invoke(build_app("hub"), words, catch_exceptions=False)
        assert result.exit_code != 2, result.output
        return result

    def json(self, *args):
        return orjson.loads(self.run(*args, "--json").stdout)

    def add(self, source, *flags, name=NAME):
        """Add a path or a list of records, and return the card."""
        if isinstance(source, list):
            write_records(self.folder / "input.jsonl", source)
            source = self.folder / "input.jsonl"
        return self.json("add", source, "--as", name, *flags)

    def records(self, name=NAME):
        return list(read(name, self.root))

    def sql(self, statement):
        return [tuple(row.values()) for row in self.json("query", statement)]


def chat(order, *texts, user="ann", reply="Very well.", **fields):
    """A captured request whose messages are these texts, by the user and the assistant in turn."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    client = {"api_key_hash": "0be41c77a9d2f583", "user_hash": user and f"hash-of-{user}"}
    record = make_record(order, **{"origin": "captured", "client": client, "model": "llama"} | fields)
    record["completion"]["content"] = reply
    return record | {"messages": messages}


def all_bytes(folder):
    """Every file under a folder, with zstd undone."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return b"".join(zstandard.open(p).read() if p.suffix == ".zst" else p.read_bytes() for p in files)
