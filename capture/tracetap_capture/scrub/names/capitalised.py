"""Names in the Latin and Cyrillic scripts: runs of capitalised words.

Each word of a run becomes its letter in the lexicon, and patterns over those letters pick out the names.
That depends on the run alone and is cached. The words around it are read only for the few candidates.
"""

import re
import threading
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import accumulate, compress, islice

import hyperscan

from tracetap_capture.scrub.database import load_database
from tracetap_capture.scrub.names.context import Context, is_thing_word
from tracetap_capture.scrub.names.lexicon import PLAIN_WORDS, UNKNOWN, letter_of, name_odds
from tracetap_capture.scrub.spans import LOWER, UPPER, any_of

CACHED_RUNS, LONGEST_WORD = 20_000, 24
SURE_ODDS, LIKELY_ODDS, UNLIKELY_ODDS = 7.0, 2.0, -4.0

_PARTICLES = "van von der den de del della di da das do dos du la le el al bin binti ibn ter zu"
PARTICLE = any_of(_PARTICLES)
_JOINT = rf"(?:(?<!\w\w)\. ?| )(?:(?=[abdeiltvz])(?:{PARTICLE}[ -]|los |d['’])){{0,2}}"
_WORD = re.compile(
    rf"[{UPPER}](?<![0-9_{UPPER}{LOWER}].)[{UPPER}{LOWER}]*+"
    rf"(?:(?:['’](?=[{UPPER}])|-)[{UPPER}{LOWER}]++)*+(?![0-9_]|['’]t|(?<=May|Jan|Jun|Mar|Sep)  ?\d)"
)
_RUN = re.compile(f"({_WORD.pattern}(?:{_JOINT}{_WORD.pattern}){{0,7}})")
# A capitalised word before another one, inside a sentence, at the start of a string, or as a field's value.
_IN_CODE = (
    r"""(?-i:[A-Z][a-z]+ [A-Z]|[a-z.,!?] [A-Z][a-z]+[ ,.'!?"-]|[^"]["'>@\t-] ?[A-Z][a-z]+[ ,.:"'<\t-]"""
    r"""|[:|,] +[A-Z][a-z]+[ ,\r\n]|[a-z] [A-Z][a-z]+\n)"""
)
_SMALL_PARTS = dict.fromkeys(["Jr", "II", "III", "Filho", "Neto", "Júnior"], "j")
_SMALL_PARTS |= dict.fromkeys(f"{_PARTICLES.title()} {_PARTICLES.upper()}".split(), "p")
_SURNAME_ENDING = re.compile(
    r"...(?:[eo]v[aá]?|vi[cć]h?|[sc]k[iaá]|enko|escu|sson|nen|dóttir|poulos|dze|berg|str[oö]m|q[uv]ist)\Z"
)
_PREFIXED_SURNAME = re.compile(rf"(?:Ma?c|Le|De|Di|[OD]['’]|Fitz)[{UPPER}][{LOWER}]{{2,}}")
_SYLLABLE = any_of("min ji seo soo su hye hyun eun jun joon young yeon woo jin ho hee sung jae dong kyung")
_KOREAN = re.compile(f"(?i){_SYLLABLE}-{_SYLLABLE}")
_RUSSIAN_SURNAME = re.compile(
    r"[А-Я][а-яё]{2,}(?:[оеё]в|[иы]н|[сц]к(?=..)|енк|[чщн][ую]к|ян|дз|швил|ич)(?:[аеуыио]|ым|ой|ом|ий|ая|ого)?"
)


class Needs(Enum):
    """What must stand around a candidate for it to count as a name."""

    NOTHING = auto()
    PROSE = auto()
    NO_ARTICLE = auto()
    LINK_OR_VERB = auto()
    LINK = auto()
    PERSON_CUE = auto()


# Beside the lexicon's letters: `i` is an initial, `U` an unknown word that is spelled like a name, `u` any
# other unknown word, `p` a particle such as "Le", `j` a suffix such as "Jr".
# The first pattern that matches at a word wins.
_MORE = "[GgabSRstUuFip]"
_PATTERNS = (
    (rf"[SRstU]?[Ggab]?F[SRstU]?|i*G{_MORE}*[GgabSRstUuFLP]|Gi?r\Z", Needs.NOTHING),  # Marta Okonkwo
    (rf"[ab][ip]*[GgSRUF]{_MORE}*(?<!i)|[ab][abi]*[SRU]", Needs.NOTHING),  # Grace Okonkwo
    (rf"g[ip]*[GgSRsUF]{_MORE}*(?<!i)|[SR][Gg]{_MORE}*(?<!i)", Needs.NOTHING),  # Xiaoyu Fang, Zhang Wei
    (rf"[UR][ip]*[GSRU]{_MORE}*(?<!i)|[Su][ip]*[SG]{_MORE}*(?<!i)|i+[SRU]|S[RUi]i?", Needs.NOTHING),
    # Mark Stone, but not in a title.
    (r"(?<!..)(?:[ab]i?[stabuL]|Gi?[Wcr]|[sL][Gg]|[PLusc][ip]*[SRG]|[Lsc]U|[URS]s)\Z", Needs.PROSE),
    (r"\A(?:[gU][uabtrc]|u[RU]|ui[SRU]|a[rc]|gi[SRU]|Ri[SRU])\Z", Needs.PROSE),
    (r"[gU][uabtLP]|u[RUsg]|[Ss][absu]|R[sur]|[ab]i?[stabu]|i+[stu]|[abcu]r\Z|c[su]\Z", Needs.LINK),
    (r"[abg]W\Z|uu|[st][st]|[ab][LP]|[rs][rs]\Z", Needs.PERSON_CUE),
    (r"Gi\Z|G", Needs.PROSE),
    (r"S", Needs.NO_ARTICLE),
    (r"\A[gR]\Z", Needs.LINK_OR_VERB),
    (r"\Aa\Z", Needs.LINK),
    (r"[abgRsU]|\Ac\Z", Needs.PERSON_CUE),
)
_NAME = re.compile("|".join(f"((?:{pattern})(?<!p)j?)" for pattern, _ in _PATTERNS))
_LIST_JOINT = re.compile(r",? (?:and|und|y|et|e|и) |, ?|/|\t")

type _Candidate = tuple[int, int, Needs]


@lru_cache(CACHED_RUNS)
def word_letter(word: str) -> str:
    if len(word) == 1:
        return "X" if word in "IAЯВСКУОИ" else "i"
    if word in _SMALL_PARTS:
        return _SMALL_PARTS[word]
    if word[0] in "MLDOF" and _PREFIXED_SURNAME.fullmatch(word):
        return "X" if word.startswith("Mac") and letter_of(word[3:]) in PLAIN_WORDS else "S"
    if not (word.istitle() or word.isupper() or "-" in word):
        return "X"
    if (letter := letter_of(word)) != UNKNOWN:
        return letter
    if "-" in word:
        if letter_of(word.replace("-", "")) in "Gg" or _KOREAN.fullmatch(word):
            return "g"
        letters = [word_letter(part.capitalize()) for part in word.split("-") if len(part) > 2] or ["W"]
        is_name = set(letters) <= set("GgabSRsUucr") and set(letters) & set("GgSRU")
        return ("G" if letters[0] == "G" else "U") if is_name else "W"
    if len(word) < 3:
        return "X"
    if word[0] >= "Ѐ":
        is_surname = _RUSSIAN_SURNAME.fullmatch(word.capitalize())
        return "U" if not is_surname else "R" if word.endswith(("кая", "кий")) else "S"  # Or an adjective.
    odds = name_odds(word) + 3 * (not word.isascii())
    if odds > SURE_ODDS or (odds > UNLIKELY_ODDS and _SURNAME_ENDING.search(word)):
        return "R"
    return "U" if odds > LIKELY_ODDS else "u" if odds > UNLIKELY_ODDS else "W"


def _letter_in_run(run: str, word: re.Match[str]) -> str:
    letter = word_letter(spelled := word[0])
    if not spelled.isupper():
        return letter
    if len(spelled) == 1 and run.startswith(".", word.end()):
        return "i"
    # A short word in capitals is an acronym, unless the whole name is in capitals.
    is_acronym = letter not in "ip" and (letter == "u" or len(spelled) < 4)
    return "X" if is_acronym and not (run.isupper() and letter in "GS") else letter


@lru_cache(4096)
def _matches(letters: str) -> tuple[_Candidate, ...]:
    """Offsets count words here."""
    return tuple((*name.span(), _PATTERNS[(name.lastindex or 1) - 1][1]) for name in _NAME.finditer(letters))


@lru_cache(CACHED_RUNS)
def _candidates(run: str) -> tuple[_Candidate, ...]:
    if run.isalpha():  # Most runs are one word.
        found = () if run.isupper() or len(run) < 3 else _matches(word_letter(run))
        return ((0, len(run), found[0][2]),) if found else ()
    words = list(_WORD.finditer(run))
    letters = "".join([_letter_in_run(run, word) for word in words])
    candidates = []
    for first, last, needs in _matches(letters):
        start, end = words[first].start(), words[last - 1].end()
        name, spelled = letters[first:last], run[start:end]
        # "Lincoln Center" is a thing, and "Anna Hall" a person.
        is_thing = name[-1] in "WPcr" and is_thing_word(words[last - 1][0])
        if len(name) > 1 and (is_thing or letter_of(spelled) in "LX"):
            continue
        if not spelled.isupper() or (len(name) > 1 and set(name) & set("GSg")):
            candidates.append((start, end, needs))
    is_known_phrase = candidates and len(words) > 1 and letter_of(run) in "LX"
    return () if is_known_phrase else tuple(candidates)


def _is_name(text: str, start: int, end: int, needs: Needs) -> bool:
    context = Context(text, start, end)
    if needs is Needs.NOTHING:
        return not context.names_a_thing()
    if not context.has_person_cue():
        if needs is Needs.PERSON_CUE or (needs is Needs.LINK and not context.has_link()):
            return False
        if needs is Needs.LINK_OR_VERB and not (context.has_link() or context.is_subject()):
            return False
        if (needs is not Needs.PROSE and context.is_noun_or_verb()) or context.is_technical():
            return False
        if text.find(" ", start, end) < 0 and context.is_place_or_kind():
            return False
    return not context.is_code() and not context.names_a_thing()


def find(text: str) -> Iterator[tuple[int, int]]:
    pieces = _RUN.split(text)  # Other text and runs take turns.
    candidates = list(map(_candidates, pieces[1::2]))
    if not any(candidates):
        return iter(())
    offsets = islice(accumulate(map(len, pieces)), 0, None, 2)
    return _names(text, compress(zip(offsets, candidates, strict=False), candidates))


@lru_cache(16)
def _code_scanner(_thread: int) -> tuple[hyperscan.Database, hyperscan.Scratch]:
    """Two threads must not share a scratch space."""
    database = load_database((_IN_CODE,), ())
    return database, hyperscan.Scratch(database)


def find_in_code(text: str) -> Iterator[tuple[int, int]]:
    """For ASCII text. Most capitals in code start an identifier or a comment, and Hyperscan skips those."""
    (database, scratch), runs, done = _code_scanner(threading.get_ident()), [], 0
    ends: list[int] = []
    database.scan(text.encode(), lambda *hit: ends.append(hit[2]), scratch=scratch)
    for end in ends:
        at = max(done, end - LONGEST_WORD, text.rfind("\n", max(0, end - LONGEST_WORD), end - 1))
        while done < end - 1:
            run = _RUN.search(text, at)
            at = done = run.end() if run else len(text)
            if run and (candidates := _candidates(run[0])):
                runs.append((run.start(), candidates))
    return _names(text, runs)


def _names(text: str, runs: Iterable[tuple[int, tuple[_Candidate, ...]]]) -> Iterator[tuple[int, int]]:
    name_end, doubtful = -9, (0, -9)
    for offset, in_run in runs:
        for first, last, needs in in_run:
            start, end = offset + first, offset + last
            # What is listed with a name is a name too: "Rasmus and Wren", "Whitcombe, Eleanor".
            is_listed = (
                start - name_end < 7 and needs is not Needs.NOTHING and _are_listed(text, name_end, start)
            )
            if not _is_name(text, start, end, Needs.PROSE if is_listed else needs):
                doubtful = start, end
                continue
            is_second = (
                _are_listed(text, doubtful[1], start) and word_letter(text[slice(*doubtful)]) in "gRUs"
            )
            if is_second and _is_name(text, *doubtful, Needs.PROSE):
                yield doubtful
            yield _with_given_name(text, offset, start) if needs is Needs.NO_ARTICLE else start, end
            name_end = end


def _with_given_name(text: str, run_start: int, surname_start: int) -> int:
    """Inside a sentence, the one capitalised word before a surname is a given name: "for Honor Blackwood"."""
    before = text[max(0, run_start - 2) : run_start]
    is_inside = before[:1].islower() or before in (", ", ": ", ",\n")
    if not is_inside or text.count(" ", run_start, surname_start) != 1:
        return surname_start
    if word_letter(text[run_start : surname_start - 1]) == "X":
        return surname_start
    return surname_start if Context(text, surname_start, surname_start).has_person_cue() else run_start


def _are_listed(text: str, end: int, start: int) -> bool:
    return start - end < 7 and bool(_LIST_JOINT.fullmatch(text, end, start))
