"""Our own labelled texts in nine languages, and scoring with the public set's scorer.

The texts are model-written and model-labelled, one a line, with ⏎ for a line break. `⟦kind value⟧` marks
a value that must go, and a line without marks must stay as it is. Slots such as `{hex32}` are filled as
in `wordings`. Never tune a rule on `held_out.txt`: look only at its totals.
"""

import importlib.util
import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

from tests.support.tools import shared
from tests.support.wordings import Values

FOLDER = Path(__file__).parents[1] / "capture/scrub/labelled"
CLEAN = "clean texts changed"
_MARK = re.compile(r"⟦(\w+) ([^⟧]+)⟧")
_SLOT = re.compile(r"\{(key|uuid|(?:hex|b|n)\d+)\}")
_SCORER_KINDS = {"key": "key_generic"}
# The groups that have a target, and the starts of the kinds in each.
_GROUPS = {
    "shaped values": ("email", "card", "iban", "us_ssn", "cn_id", "key_vendor", "private_key"),
    "phones, IPs, generic keys": ("phone", "ip", "key_generic"),
    "passwords": ("password",),
    "other ids and accounts": ("id", "other_id", "account", "bank_account", "ru_"),
    "names": ("name",),
    "addresses": ("address",),
}


def own_rows(held_out):
    paths = [FOLDER.parent / "held_out.txt"] if held_out else sorted(FOLDER.glob("*.txt"))
    lines = [line for path in paths for line in path.read_text().splitlines()]
    return [_row(line) for line in lines if not line.startswith("## ")]


def _row(line):
    values = Values(line)
    pieces = _MARK.split(_SLOT.sub(lambda slot: values.make(slot[1]), line).replace("⏎", "\n"))
    text, spans = pieces[0], []
    for kind, value, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        spans.append({"start": len(text), "end": len(text + value), "kind": _SCORER_KINDS.get(kind, kind)})
        text += value + after
    return {"text": text, "spans": spans}


def public_rows(name):
    return [json.loads(line) for line in shared(f"pii/{name}.jsonl").read_bytes().splitlines()]


@cache
def scorer():
    spec = importlib.util.spec_from_file_location("score", shared("pii/score.py"))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def scores(rows, scrub):
    """For each group, how many values were removed, of how many. Likewise for the clean texts changed."""
    hits, totals = Counter(), Counter()
    for row in rows:
        output = scrub(row["text"])
        for kind, is_hit in scorer().removed(row, output) or [(CLEAN, output != row["text"])]:
            group = next((group for group, starts in _GROUPS.items() if kind.startswith(starts)), kind)
            hits[group] += is_hit
            totals[group] += 1
    return {group: (hits[group], totals[group]) for group in (*_GROUPS, CLEAN) if totals[group]}
