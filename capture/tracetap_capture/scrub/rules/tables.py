"""Tables, where the only cue is a column's heading: CSV, TSV, Markdown, aligned columns and SQL."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.names import PERSON
from tracetap_capture.scrub.rules.values import is_code, is_password_like, is_stand_in
from tracetap_capture.scrub.spans import CLEAN, Check, Rule, Span, any_of

MAX_HEADER = 2000
_NAME_OF_ANYTHING = "any name"  # A person's, if another column is personal too.
_PERSONAL = "personal"  # Left to other rules, or harmless, but it shows that the rows are people.

# The last words of a heading, for each kind of column.
_HEADINGS = {
    "name": "(?:first|last|full|customer|contact).?name surname fio 姓名 联系人 收件人 фио фамилия имя"
    " vorname nachname apellidos? pr[eé]nom given 氏名",
    _NAME_OF_ANYTHING: "name customer patient employee nombre nome nom",
    "phone": "phone mobile portable celular tel telephone 电话 手机号? 联系方式 телефон"
    " telefon[eo]? teléfono téléphone 電話番号",
    "card": "card 卡号 карта карты",
    "id": "ssn inn snils cpf dni aadhaar id.card national.id tax.id 身份证号? 证件号 инн снилс",
    "account": "account.n(?:o|umber) bank.account routing iban",
    "passport": "passport 护照号? паспорт",
    "address": "address street 地址 住址 адрес adresse dirección endereço 住所",
    "password": "password passwd pass pwd 密码 пароль passwort contraseña senha",
    "key": "secret api.?key access.key token 密钥 токен",
    _PERSONAL: "e-?mail age dob 邮箱 почта",
}
_ENDING = r"(?:[ _]?(?:number|no|码))?"
_COLUMNS = {
    kind: re.compile(rf"(?i)(?<![a-zа-я]){any_of(words)}{_ENDING}\Z") for kind, words in _HEADINGS.items()
}


def _is_number(cell: str) -> bool:
    return len(cell) <= 32 and sum(map(str.isdigit, cell)) >= 6


_CELL_CHECKS: dict[str, Check] = {
    "name": PERSON.match,
    "phone": _is_number,
    "card": _is_number,
    "id": _is_number,
    "account": _is_number,
    "passport": _is_number,
    "address": lambda cell: re.search(r"\d", cell) and re.search(r"[^\W\dA-Fa-fx]{2}", cell),
    "password": lambda cell: len(cell) >= 4 and " " not in cell and not (is_stand_in(cell) or is_code(cell)),
    "key": lambda cell: len(cell) >= 12 and is_password_like(cell),
}
_ALIGNED = "  "  # Columns that are lined up with spaces.
_CELLS = {
    separator: re.compile(
        rf""" *+(?:"([^"\n]*+)"|'([^'\n]*+)'|([^{separator}\n]*+)) *+(?:[{separator}]|\Z)"""
    )
    for separator in "|\t;,，│"
} | {_ALIGNED: re.compile(r" *+(\S++(?: \S++)*+)")}
_HEADING = re.compile(r"[\w #./*`-]{0,40}")
_ALIGNED_HEADER = re.compile(r" *+[^\W\d]\w*+(?: \w++)?(?:  ++[^\W\d]\w*+(?: \w++)?)++ *")
_CODE = re.compile(r"[={$]|//")
_INSERT = re.compile(r"(?i)\((?P<columns>[^()]{1,2000})\)\s*values")
_SQL_ROW = re.compile(r"\s*+,?\s*+\((?P<cells>(?:'[^'\n]{0,500}'|\(\)|[^()']){1,2000}+)\)")
_COPY = re.compile(r"\((?P<columns>[^()]{1,2000})\) FROM stdin;")
_LINE = re.compile(r"(?:\r?\n[-+|=: ─┼├┤]++(?=\r?\n))?\r?\n(?P<cells>[^\r\n]++)")


def _cells(text: str, start: int, end: int, separator: str) -> list[tuple[int, str]]:
    cells = _CELLS[separator].finditer(text, start, end)
    return [(cell.start(cell.lastindex or 0), cell[cell.lastindex or 0].rstrip()) for cell in cells]


def _column_kinds(headings: list[tuple[int, str]]) -> list[str]:
    if not all(_HEADING.fullmatch(heading) for _, heading in headings[1:]) or _CODE.search(headings[0][1]):
        return []  # The first may have the end of a sentence before it.
    names = [heading[-48:].strip("*`") for _, heading in headings]
    kinds = [next((kind for kind, words in _COLUMNS.items() if words.search(name)), CLEAN) for name in names]
    is_of_people = set(kinds) - {_NAME_OF_ANYTHING, CLEAN, "key"}
    return ["name" if kind == _NAME_OF_ANYTHING and is_of_people else kind for kind in kinds]


def _read_rows(text: str, header: Span, at: int, row: re.Pattern[str], separator: str) -> Iterator[Span]:
    is_copy = text.startswith(") FROM stdin", header.end)  # Its header has commas, and its rows tabs.
    kinds = _column_kinds(_cells(text, header.start, header.end, "," if is_copy else separator))
    while _CELL_CHECKS.keys() & kinds and (found := row.match(text, at)):
        cells = _cells(text, *found.span("cells"), separator)
        if separator == _ALIGNED and len(cells) == len(kinds) + 1:
            del cells[0]  # A data frame's index has no heading.
        if not len(kinds) - 1 <= len(cells) <= len(kinds) or separator not in found[0]:
            break
        for kind, (start, cell) in zip(kinds, cells, strict=False):
            if kind in _CELL_CHECKS and _CELL_CHECKS[kind](cell):
                yield Span(start, start + len(cell), kind)
        at = found.end()
    yield Span(header.start, at, CLEAN)


def _find_table(text: str, at: int) -> Iterator[Span]:
    floor = max(0, at - MAX_HEADER)
    start = max(floor, text.rfind("\n", floor, at - 1) + 1)
    line = text[start : at + MAX_HEADER].partition("\n")[0].removesuffix("\r")
    header, separator = (
        Span(start, start + len(line), CLEAN),
        max(_CELLS, key=lambda sign: line.count(sign) if sign != _ALIGNED else 0.5),
    )
    is_code_line = line.endswith((",", ":", ")")) or (separator in ",;" and line.startswith((" ", "\t")))
    is_code_line |= separator == _ALIGNED and not _ALIGNED_HEADER.fullmatch(line)
    if is_code_line or not text.startswith(("\n", "\r"), header.end) or separator not in line:
        yield header
    else:
        yield from _read_rows(text, header, header.end, _LINE, separator)


def _find_insert(text: str, at: int) -> Iterator[Span]:
    if found := _INSERT.match(text, at - 1):
        yield from _read_rows(text, Span(*found.span("columns"), CLEAN), found.end(), _SQL_ROW, ",")


def _find_copy(text: str, at: int) -> Iterator[Span]:
    if found := _COPY.search(text, max(0, at - MAX_HEADER), at):
        yield from _read_rows(text, Span(*found.span("columns"), CLEAN), found.end(), _LINE, "\t")


# Every table of interest has one of these in its header.
_TELLING = any_of(
    """(?:first|last|full).name surname fio email phone mobile tel card ssn inn snils passport address street
    password ,pass pwd secret api_key prenom prénom vorname apellidos? telefono teléfono telefone?
    senha 氏名 姓名
    电话 手机号? 卡号 身份证号? 地址 密码 фио имя телефон инн снилс паспорт адрес пароль"""
)
RULES = (
    Rule(rf"{_TELLING}(?:[|\t;,，\r\n]|\",\"|  | \||[ _]?n[uo]|码)", _find_table),
    Rule(r"insert into \S+ ?\(", _find_insert),
    Rule(r"\) FROM stdin;", _find_copy),
)
