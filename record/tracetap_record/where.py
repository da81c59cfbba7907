"""Filters such as `ttft_ms > 500 and model == "x"`: parsed, checked, and never evaluated as code."""

import ast
import difflib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.schema import json_schema

MAX_CHARS = 4000
MAX_DEPTH = 100

# Where two fields share a last name, the short name means the one in the earliest of these.
_SHORT_NAMES = ("", "timing.", "completion.usage.", "completion.", "server_metrics.", "client.", "sampling.")
_KINDS = {"integer": "number", "number": "number", "string": "text", "boolean": "truth", "array": "list"}
_WORDS = {"null": None, "none": None, "true": True, "false": False}
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_EQUALITIES = {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.eq, ast.IsNot: operator.ne}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


@dataclass(frozen=True, slots=True)
class _Term:
    kind: str  # number, text, truth, list, or any
    read: Callable[[Record], Any]


def _all_text(record: Record) -> str:
    turns = (*(record.get("messages") or ()), *fields.choices(record))
    return "\n".join(text for turn in turns for text in fields.texts(turn))


@cache
def _fields() -> dict[str, _Term]:
    schema = json_schema()
    found: dict[str, _Term] = {}

    def resolve(node: dict[str, Any]) -> dict[str, Any]:
        node = node.get("anyOf", [node])[0]
        return resolve(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    def walk(node: dict[str, Any], prefix: str) -> None:
        for name, child in node.get("properties", {}).items():
            child = resolve(child)
            read = partial(fields.lookup, path=prefix + name)
            found[prefix + name] = _Term(_KINDS.get(child["type"], "any"), read)
            walk(child, f"{prefix}{name}.")

    walk(schema, "")
    short = {
        name: term
        for prefix in reversed(_SHORT_NAMES)
        for path, term in found.items()
        if path.startswith(prefix) and "." not in (name := path.removeprefix(prefix))
    }
    special = {
        "ttft_ms": _Term("number", fields.ttft_ms),
        "flagged": _Term("truth", fields.is_flagged),
        "text": _Term("text", _all_text),
    }
    return found | short | special


def compile_where(expression: str) -> Callable[[Record], bool]:
    """A comparison with something unknown is false, except that `== null` and `!=` work on it."""
    if len(expression) > MAX_CHARS:
        raise TracetapError(f"The filter is longer than {MAX_CHARS} characters.")
    source = expression.strip().replace("\n", " ")
    try:
        tree = ast.parse(source, mode="eval")
    except SyntaxError as error:
        _refuse(error.offset or len(source) + 1, 'write it like ttft_ms > 500 and model == "x"')
    except (ValueError, RecursionError, MemoryError):
        _refuse(1, "it cannot be read")
    term = _Compiler(source).term(tree.body, 0)
    return lambda record: bool(term.read(record))


def _refuse(position: int, problem: str) -> NoReturn:
    names = sorted(name for name, term in _fields().items() if "." not in name and term.kind != "any")
    raise TracetapError(
        f"Bad filter at position {position}: {problem}. "
        f"The fields are {', '.join(names)}, and any path such as server_metrics.ttft_ms."
    ) from None


class _Compiler:
    def __init__(self, source: str) -> None:
        self._source = source.encode()

    def term(self, node: ast.expr, depth: int) -> _Term:
        if depth > MAX_DEPTH:
            self._refuse(node, "it nests too deeply")
        inner = partial(self.term, depth=depth + 1)
        match node:
            case ast.Constant(value=None | str() | int() | float() as value):
                return _constant(value)
            case ast.Name() | ast.Attribute():
                return self._field(node)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                terms = [inner(item) for item in items]
                return _Term("list", lambda record: [term.read(record) for term in terms])
            case ast.BoolOp(op=op, values=values):
                terms, combine = [inner(value) for value in values], all if isinstance(op, ast.And) else any
                return _Term("truth", lambda record: combine(term.read(record) for term in terms))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                negated = inner(operand)
                return _Term("truth", lambda record: not negated.read(record))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(node, operator.sub, _constant(0), inner(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self._arithmetic(node, _ARITHMETIC[type(op)], inner(left), inner(right))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [inner(side) for side in (left, *rest)]
                tests = [self._compare(rest[i], op, sides[i], sides[i + 1]) for i, op in enumerate(ops)]
                return _Term("truth", lambda record: all(test(record) for test in tests))
        self._refuse(node, "only fields, values, comparisons, + - * /, in, and, or and not are allowed")

    def _field(self, node: ast.expr) -> _Term:
        path = self._source[node.col_offset : node.end_col_offset].decode().lower()
        if path in _WORDS:
            return _constant(_WORDS[path])
        if path in _fields():
            return _fields()[path]
        if path.rpartition(".")[0] in ("scrubbed", "server_metrics.source"):
            return _Term("any", partial(fields.lookup, path=path))
        close = difflib.get_close_matches(path, _fields(), n=1)
        self._refuse(
            node, f"no field '{path}' ({f'did you mean {close[0]}?' if close else 'text needs quotes'})"
        )

    def _arithmetic(
        self, node: ast.expr, apply: Callable[[Any, Any], Any], left: _Term, right: _Term
    ) -> _Term:
        if {left.kind, right.kind} - {"number", "any"}:
            self._refuse(node, "arithmetic needs numbers")

        def read(record: Record) -> float | None:
            try:
                return float(apply(float(left.read(record)), float(right.read(record))))
            except (TypeError, ValueError, ArithmeticError):
                return None

        return _Term("number", read)

    def _compare(self, node: ast.expr, op: ast.cmpop, left: _Term, right: _Term) -> Callable[[Record], bool]:
        apply: Callable[[Any, Any], Any]
        if isinstance(op, ast.In | ast.NotIn):
            if right.kind in ("number", "truth"):
                self._refuse(node, "`in` needs a list or a text on its right")
            apply = _is_in if isinstance(op, ast.In) else lambda item, whole: not _is_in(item, whole)
        else:
            if "any" not in (left.kind, right.kind) and left.kind != right.kind:
                self._refuse(node, f"a {left.kind} cannot be compared with a {right.kind}")
            apply = _ORDERS.get(type(op)) or _EQUALITIES[type(op)]

        def test(record: Record) -> bool:
            try:
                return bool(apply(left.read(record), right.read(record)))
            except TypeError:
                return False

        return test

    def _refuse(self, node: ast.expr, problem: str) -> NoReturn:
        _refuse(len(self._source[: node.col_offset].decode()) + 1, problem)


def _is_in(item: Any, whole: Any) -> bool:
    return whole is not None and item in whole


def _constant(value: str | float | None) -> _Term:
    kind = {str: "text", bool: "truth", int: "number", float: "number"}.get(type(value), "any")
    return _Term(kind, lambda record: value)
