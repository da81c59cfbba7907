"""Filters such as `ttft_ms > 500 and model == "x"`: parsed, checked, and never evaluated as code."""

import ast
import difflib
import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NoReturn

from tracetap_record import fields, terms
from tracetap_record.columns import FIGURES, record_fields, sql_name
from tracetap_record.errors import TracetapError
from tracetap_record.keys import HASH_PATTERN, Keys, load_keys
from tracetap_record.record import Record
from tracetap_record.terms import Term
from tracetap_record.times import Clock
from tracetap_record.transcript import turn_text

MAX_CHARS = 4000
MAX_DEPTH = 100
# The fields that hold a keyed hash, and the purpose that each is hashed for.
HASHED = {
    "session_id": "session",
    "parent_session_id": "session",
    "client.user_hash": "user",
    "client.api_key_hash": "api_key",
}
_WORDS = {"null": None, "none": None, "true": True, "false": False}
_ORDERS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_KIND_NAMES = {"text": "text", "boolean": "true or false"}


@dataclass
class FilterContext:
    """What is needed to interpret a filter. Parsing also notes here which fields the filter uses."""

    clock: Clock = field(default_factory=Clock)
    labels: Collection[str] | None = None  # None where they are not known yet, as in a live tail
    load_keys: Callable[[], Keys] = load_keys
    hashed_fields: set[str] = field(default_factory=set)  # compared with an id as the client sent it
    assumed_labels: set[str] = field(default_factory=set)
    times_s: list[float] = field(default_factory=list)

    @cached_property
    def keys(self) -> Keys:
        return self.load_keys()

    def is_id(self, term: Term, given: str) -> Term:
        """Whether a hashed field holds this id, which is given as the client sent it or as its hash."""
        if not HASH_PATTERN.fullmatch(given.lower()):
            self.hashed_fields.add(term.path)
        spellings = {given, self.keys.hash(HASHED[term.path], given)}
        spellings |= set(filter(HASH_PATTERN.fullmatch, [given.lower()]))
        return terms.any_of([terms.equal(term, terms.constant(text)) for text in sorted(spellings)])


def _all_text(record: Record) -> str:
    turns = (*(record.get("messages") or ()), *fields.choices(record))
    return "\n".join(text for turn in turns for text in (turn.get("reasoning"), turn_text(turn)) if text)


@cache
def named_terms() -> dict[str, Term]:
    """Each field by its path and by its column's name, and each figure."""
    found = {}
    for one in record_fields().values():
        term = Term(one.kind, one.read, one.sql_type and sql_name(one.name), one.path)
        found[one.path] = found[one.name] = term
    found |= {name: Term(figure.kind, figure.read, sql_name(name)) for name, figure in FIGURES.items()}
    found["has_error"] = Term("boolean", fields.has_error, "has_error")
    return found | {"text": Term("text", _all_text, None)}


def parse_where(expression: str, context: FilterContext) -> list[Term]:
    """The conditions that a record must all meet."""
    if len(expression) > MAX_CHARS:
        raise TracetapError(f"The filter is longer than {MAX_CHARS} characters.")
    source = expression.strip().replace("\n", " ")
    try:
        body = ast.parse(source, mode="eval").body
    except SyntaxError as error:
        _refuse(error.offset or len(source) + 1, 'write it like ttft_ms > 500 and model == "x"')
    except (ValueError, RecursionError, MemoryError):
        _refuse(1, "it cannot be read")
    parts = body.values if isinstance(body, ast.BoolOp) and isinstance(body.op, ast.And) else [body]
    return [terms.is_set(_Parser(source, context).term(part, 0)) for part in parts]


def _refuse(position: int, problem: str) -> NoReturn:
    raise TracetapError(f"Bad filter at position {position}: {problem}.") from None


class _Parser:
    def __init__(self, source: str, context: FilterContext) -> None:
        self._source, self._context = source.encode(), context

    def term(self, node: ast.expr, depth: int) -> Term:
        if depth > MAX_DEPTH:
            self._refuse(node, "it nests too deeply")
        inner = partial(self.term, depth=depth + 1)
        match node:
            case ast.Constant(value=None | str() | int() | float() as value):
                return self._constant(node, value)
            case ast.Name() | ast.Attribute():
                return self._named(node, self._text(node).lower())
            case ast.Subscript(value=ast.Name() | ast.Attribute(), slice=ast.Constant(value=str() as key)):
                return self._named(node, f"{self._text(node.value).lower()}.{key}")
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return terms.listed([inner(item) for item in items])
            case ast.BoolOp(op=op, values=values):
                combine = terms.all_of if isinstance(op, ast.And) else terms.any_of
                return combine([terms.is_set(inner(value)) for value in values])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return terms.negation(inner(operand))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(node, "-", terms.constant(0), inner(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self._arithmetic(node, _ARITHMETIC[type(op)], inner(left), inner(right))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [inner(side) for side in (left, *rest)]
                if any(side.kind == "boolean" for side in sides[1:-1]):
                    self._refuse(node, "join these comparisons with `and`")
                return terms.all_of(
                    [self._compare(rest[i], op, *sides[i : i + 2]) for i, op in enumerate(ops)]
                )
        self._refuse(node, "only fields, values, comparisons, + - * /, in, and, or and not are allowed")

    def _constant(self, node: ast.expr, value: str | float | None) -> Term:
        if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
            self._refuse(node, "the text is not valid Unicode")
        if isinstance(value, int | float) and not (abs(value) < 1e300 and math.isfinite(value)):
            self._refuse(node, "the number is too large")
        return terms.constant(value)

    def _named(self, node: ast.expr, path: str) -> Term:
        known, labels = named_terms(), self._context.labels
        if path in _WORDS:
            return terms.constant(_WORDS[path])
        if path in known:
            return known[path]
        parent, _, key = path.rpartition(".")
        if parent in known and known[parent].kind == "map":
            return terms.entry(known[parent], key, "number" if parent == "scrubbed" else "text")
        if labels is not None and path in labels:
            return terms.entry(known["labels"], path, "text")
        # Stricter in a live tail, or the label `team` would be refused as a typo of `stream`.
        cutoff = 0.85 if labels is None else 0.8
        close = difflib.get_close_matches(path, [*known, *(labels or ())], n=1, cutoff=cutoff)
        if labels is None and not (close or parent):
            self._context.assumed_labels.add(path)
            return replace(terms.entry(known["labels"], path, "text"), path="?")
        self._unknown(node, path, f"did you mean {close[0]}?" if close else "text needs quotes")

    def _unknown(self, node: ast.expr, name: str, hint: str) -> NoReturn:
        names = [name for name, term in named_terms().items() if term.sql and "." not in name]
        self._refuse(
            node,
            f"no field '{name}', and no label of that name ({hint}). "
            f"The fields are {', '.join(sorted([*names, 'text', *(self._context.labels or ())]))}, "
            "and any path such as server_metrics.ttft_ms",
        )

    def _arithmetic(self, node: ast.expr, symbol: str, left: Term, right: Term) -> Term:
        if {left.kind, right.kind} != {"number"}:
            self._refuse(node, "arithmetic needs numbers")
        return terms.arithmetic(symbol, left, right)

    def _compare(self, node: ast.expr, op: ast.cmpop, left: Term, right: Term) -> Term:
        if symbol := _ORDERS.get(type(op)):
            if left.is_constant:
                left, symbol, right = right, _MIRRORED[symbol], left
            return self._ordered(node, symbol, left, right)
        test = (
            self._in(node, left, right)
            if isinstance(op, ast.In | ast.NotIn)
            else self._equal(node, left, right)
        )
        return terms.negation(test) if isinstance(op, ast.NotIn | ast.NotEq | ast.IsNot) else test

    def _ordered(self, node: ast.expr, symbol: str, left: Term, right: Term) -> Term:
        if _is_null(left) or _is_null(right):
            self._refuse(node, "nothing is greater or less than null; write == null or != null")
        right = self._comparable(node, left, right, is_start=">" in symbol)
        if left.kind in ("list", "map", "boolean") or left.path in HASHED:
            self._refuse(node, f"{symbol} needs numbers, times or text")
        if _is_ratio(left) and right.is_constant and ">" in symbol and right.value > 1:
            self._refuse(node, f"{left.path} runs from 0 to 1")
        return terms.ordered(symbol, left, right)

    def _equal(self, node: ast.expr, left: Term, right: Term) -> Term:
        if left.is_constant:
            left, right = right, left
        right = self._comparable(node, left, right)
        if right.is_constant and right.kind == "text":
            if left.path in HASHED:
                return self._context.is_id(left, right.value)
            if left.path in ("trace_id", "otel_trace_id"):
                return terms.equal(terms.bare_id(left), terms.bare_id(right))
            choices = record_fields()[left.path].choices if left.path in record_fields() else ()
            if choices and right.value not in choices:
                self._refuse(node, f"{left.path} is always one of {', '.join(choices)}")
        return terms.equal(left, right)

    def _in(self, node: ast.expr, part: Term, whole: Term) -> Term:
        if whole.items is not None:
            if not whole.items or part.kind == "boolean":
                self._refuse(node, "`in` needs a number or text on its left, and a list that is not empty")
            return terms.any_of([self._equal(node, part, item) for item in whole.items])
        if whole.kind in ("number", "boolean", "time") or _is_null(whole):
            self._refuse(node, "`in` needs a list or text on its right")
        if whole.kind != "any" and (part.kind not in ("text", "any") or _is_null(part)):
            self._refuse(node, f"this holds only text, so {_kind_name(part)} is never in it")
        if whole.path in HASHED:
            self._refuse(node, f"{whole.path} is stored as a hash, so compare the whole id with ==")
        return terms.contains(whole, part)

    def _comparable(self, node: ast.expr, left: Term, right: Term, *, is_start: bool = False) -> Term:
        """The right side, converted to a time if the left side is a time."""
        if left.kind == "time" and right.is_constant and right.kind == "text":
            self._context.times_s.append(self._context.clock.read(right.value, is_start=is_start))
            return terms.moment(self._context.times_s[-1])
        if right.path == "?" and not left.is_constant:
            self._unknown(node, self._text(node), "text needs quotes")
        if "any" not in (left.kind, right.kind) and left.kind != right.kind:
            if left.path == "?":
                self._unknown(node, min(self._context.assumed_labels), "a label holds text")
            self._refuse(node, f"{_kind_name(left)} cannot be compared with {_kind_name(right)}")
        return right

    def _text(self, node: ast.expr) -> str:
        return self._source[node.col_offset : node.end_col_offset].decode()

    def _refuse(self, node: ast.expr, problem: str) -> NoReturn:
        _refuse(len(self._source[: node.col_offset].decode()) + 1, problem)


def _is_null(term: Term) -> bool:
    return term.is_constant and term.value is None


def _is_ratio(term: Term) -> bool:
    return term.path in record_fields() and record_fields()[term.path].is_ratio


def _kind_name(term: Term) -> str:
    return "null" if _is_null(term) else _KIND_NAMES.get(term.kind, f"a {term.kind}")
