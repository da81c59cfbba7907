"""Japanese names: a surname and a given name, or either one before a title such as さん."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tracetap_capture.scrub.names.lexicon import JAPANESE
from tracetap_capture.scrub.spans import HAN, KANA, any_of

MARGIN = 40

_PASSAGE = re.compile(f"[{KANA}](?:[^{KANA}]{{0,{2 * MARGIN}}}+[{KANA}]++)*+")
_KANJI, _KATAKANA = f"[{HAN}々ヶ]", "[ァ-ヺー]"
_RUN = re.compile(f"{_KANJI}++|{_KATAKANA}++")
_TITLE = re.compile(
    " ?"
    + any_of(
        """さん さま 様 くん 君 ちゃん 氏(?!名) 殿 先生 先輩 部長 課長 係長 社長 主任 店長 教授 医師
        弁護士 選手 と申します といいます と言います 宛"""
    )
)
_GIVEN_NAME = re.compile(f"[ ・]?({_KANJI}{{1,3}}|{_KATAKANA}{{2,8}})|[ ]?([ぁ-ん]{{2,4}})")
_PLACE_ENDING = re.compile(
    "[都道府県市区町村駅線港山川島寺橋店社]|大学|銀行|病院|商事|工業|製作|建設|電[機気]"
)
_RELATION = re.compile("(?:息子|娘|妻|夫|母|父|兄|姉|弟|妹|孫|友人|同僚|上司|担当)の\\Z")
_READING = re.compile("[（(]([ァ-ヺー]{2,8} [ァ-ヺー]{2,8}|[ぁ-ん]{2,8} [ぁ-ん]{2,8})[）)]")
_IN_HIRAGANA = re.compile("[ぁ-ん]{2,4}(?=さん|くん|ちゃん)")
_SURNAMES, _GIVEN_NAMES = "Ss", "Ga"


@lru_cache(20_000)
def _surnames_in(run: str) -> tuple[tuple[int, int], ...]:
    """Where a surname could be: at the start of the run, or after a whole word such as 担当."""
    words = JAPANESE.trie.prefixes(run) if run[0] > "ヿ" else ()
    starts = [0, *(len(word) for word in words if len(word) > 1 and JAPANESE.letter(word) == "W")]
    return tuple(
        (start, start + len(name))
        for start in starts
        for name in JAPANESE.trie.prefixes(run[start:])[::-1]
        if JAPANESE.letter(name) in _SURNAMES + _GIVEN_NAMES
    )


def _ends_word(text: str, at: int) -> bool:
    return bool(_TITLE.match(text, at)) or not _RUN.fullmatch(text, at - 1, at + 1) or at == len(text)


def _full_name_end(text: str, start: int, end: int) -> int | None:
    if not (found := _GIVEN_NAME.match(text, end)):
        return None
    first, is_sure = found.start(found.lastindex or 0), JAPANESE.letter(text[start:end]) in "SG"
    for last in range(found.end(), first, -1):
        letter = JAPANESE.letter(given := text[first:last])
        if found[2]:  # In hiragana, where a particle could be read as a name.
            is_given = is_sure and letter in _GIVEN_NAMES and len(given) > 2
        elif text[start] <= "ヿ" and text[end] not in " ・":  # Long loanwords hold many names by chance.
            is_given = JAPANESE.letter(text[start:end]) == "S" and letter == "G" and end - start > 2
        elif text[end] == "・":
            is_given = letter in "GSas?" and is_sure and (letter != "?" or len(given) < 7)
        elif _PLACE_ENDING.fullmatch(given):
            is_given = False
        else:
            is_titled = is_sure and letter != "W" and _TITLE.match(text, last)
            is_set_apart = text[end] == " " and end - start > 1 and len(given) > 1
            letters = "Ga?s" if is_sure and len(given) == 1 else "Ga?" if is_sure or is_set_apart else "G"
            is_given = letter in letters or bool(is_titled)
        if is_given and _ends_word(text, last) and not _TITLE.match(text, first):
            return last
    return None


def _name_end(text: str, start: int, end: int) -> int | None:
    """Where the name ends that starts with this word, if it is one."""
    word = text[start:end]
    if JAPANESE.letter(text[start : end + 1]) in "WL" and not _ends_word(text, end) and len(word) == 1:
        return None
    if (last := _full_name_end(text, start, end)) and JAPANESE.letter(text[start:last]) not in "WL":
        return last
    if title := _TITLE.match(text, end):
        return None if JAPANESE.letter(text[start : title.end()]) == "W" else end
    letters = "SGs" if _RELATION.search(text, max(0, start - 3), start) and len(word) > 1 else "S"
    is_alone = JAPANESE.letter(word) in letters and word[0] > "ヿ" and _ends_word(text, end)
    return end if is_alone else None


def find(text: str) -> Iterator[tuple[int, int]]:
    # Far from any kana, the text is Chinese.
    for passage in _PASSAGE.finditer(text):
        for run in _RUN.finditer(text, max(0, passage.start() - MARGIN), passage.end() + MARGIN):
            for first, last in _surnames_in(run[0][:12]):
                if end := _name_end(text, run.start() + first, run.start() + last):
                    yield run.start() + first, end
                    if reading := _READING.match(text, end):
                        yield reading.span(1)
                    break
    for found in _IN_HIRAGANA.finditer(text):
        starts = (
            at
            for at in range(found.start(), found.end() - 1)
            if JAPANESE.letter(text[at : found.end()]) in "Ga"
        )
        first = next(starts, -1)
        if 0 <= first < found.end() - 1 and not found[0].endswith(("みな", "たく")):
            yield first, found.end()
