"""Chinese names: a surname and one or two characters, where that reads better than ordinary words do.

Costs are negative log probabilities in tenths. A candidate is a name if the cheapest way to split its
surroundings into words is cheaper with the name than without it.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import starmap

from tracetap_capture.scrub.names.lexicon import CHINESE, DATA
from tracetap_capture.scrub.spans import HAN, KANA

NEVER = 999
UNKNOWN_CHARACTER = 170
NAME_COST = {1: 84, 2: 56}  # That a word is a name at all, by the length of the given name.
CUE_BONUS = 35
RAREST_SURNAME, RAREST_GIVEN = 95, 90
MAX_COST = {1: 205, 2: 262}
COMMON_GIVEN = 62
WINDOW = 2  # Characters on each side.

_KANA = re.compile(f"[{KANA}]")
_CUE_BEFORE = re.compile(
    r"(?:[给找叫和跟与是由请问让向对被、：:@]|抄送|联系|通知|告诉|感谢|同事|客户|用户|员工|经理|老师|医生|老公|老婆|朋友|[原被]告)\Z"
)
_WORD_BEFORE = re.compile("[昨今明前后]天|老[公婆]|[被原]告|主任|同事|[客用]户|患者|学生|儿子|女儿")
_CUE_AFTER = re.compile(
    r"[说的、（(]|先生|女士|老师|医生|经理|同学|律师|教授|主任|表示|负责|反映|认为|您好|你好|[今昨明]天"
)
# The characters that spell foreign names.
_SOUNDS = "尔斯克特德拉里尼利姆夫卡罗布亚纳森伊维奥瓦塔莱丽娜洛科格雷曼约翰逊恩"
_DOT = re.compile("[·•‧]")
_FOREIGN = re.compile(rf"[{HAN}]{{1,4}}(?:[·•‧][{HAN}]{{1,4}})+")


class _Characters:
    """The few thousand entries that settle most candidates, in Python's own tables, which are faster."""

    def __init__(self) -> None:
        self.surnames, self.given = self._costs("S", RAREST_SURNAME), self._costs("G", RAREST_GIVEN)
        self.common_pairs = frozenset((DATA / "chinese_pairs.txt").read_text("utf-8").split())
        first = "".join({name[0] for name in self.surnames})
        second = "|".join(f"(?<={name[0]}){name[1]}" for name in self.surnames if len(name) == 2)
        self.candidate = re.compile(f"([{first}])(?=({second}|)([{''.join(self.given)}]{{1,2}}))")

    @staticmethod
    def _costs(prefix: str, limit: int) -> dict[str, int]:
        costs = {key[1:]: CHINESE.number(key, NEVER) for key in CHINESE.trie.keys(prefix)}
        return {key: cost for key, cost in costs.items() if cost <= limit}


_characters = cache(_Characters)


@lru_cache(20_000)
def _words_cost(text: str) -> int:
    """Of the cheapest way to split the text into words."""
    if not text:
        return 0
    lowest, costs = NEVER * len(text), CHINESE.values
    for word, index in CHINESE.trie.iter_prefixes_with_ids(text):
        if (cost := costs[index] + _words_cost(text[len(word) :])) < lowest:
            lowest = cost
    return min(lowest, UNKNOWN_CHARACTER + _words_cost(text[1:]))


@lru_cache(20_000)
def _readings(first: str, second: str, given: str) -> list[tuple[int, int]]:
    """The length and the cost of each name that could start here. Few surnames have a second character."""
    characters, surname = _characters(), first + second
    # 王国 is a word, but 王国强 may still be a name.
    is_word = not second and first + given[0] in characters.common_pairs
    if is_word and characters.given.get(given[1:], NEVER) > COMMON_GIVEN:
        return []
    cost, readings = characters.surnames.get(surname, NEVER), []
    for size, character in enumerate(given.rstrip("都是的了在也就不又为以"), 1):
        cost += characters.given[character]
        if cost + NAME_COST[size] < MAX_COST[size] and cost + NAME_COST[size] - CUE_BONUS < _words_cost(
            surname + given[:size]
        ):
            readings.append((len(surname) + size, cost + NAME_COST[size]))
    return readings


def _best_end(text: str, start: int, readings: list[tuple[int, int]]) -> int | None:
    floor, ceiling = max(0, start - WINDOW), start + readings[-1][0] + WINDOW
    has_cue = bool(_CUE_BEFORE.search(text, floor, start))

    def cost(size: int, name_cost: int) -> int:
        bonus = CUE_BONUS if has_cue or _CUE_AFTER.match(text, start + size) else 0
        return name_cost - bonus + _words_cost(text[start + size : ceiling])

    lowest, size = min((cost(*reading), reading[0]) for reading in readings)
    return (
        start + size if _words_cost(text[floor:start]) + lowest < _words_cost(text[floor:ceiling]) else None
    )


def find(text: str) -> Iterator[tuple[int, int]]:
    done, characters = 0, _characters()
    matches = list(characters.candidate.finditer(text))
    for found, readings in zip(matches, starmap(_readings, map(re.Match.groups, matches)), strict=True):
        if not readings or (start := found.start()) < done:
            continue
        # 天王 is a word, but not in 昨天王婷.
        is_word = text[start - 1 : start + 1] in characters.common_pairs
        if is_word and not _WORD_BEFORE.match(text, max(0, start - 2), start):
            continue
        is_japanese = _KANA.search(text, max(0, start - 12), start + 12)
        if not is_japanese and (end := _best_end(text, start, readings)):
            yield start, (done := end)
    if "·" in text or "•" in text or "‧" in text:  # Foreign names have a dot between their parts.
        names = (
            _FOREIGN.search(text, max(0, dot.start() - 4), dot.end() + 12) for dot in _DOT.finditer(text)
        )
        yield from (found.span() for found in names if found and _is_foreign(found[0]))


def _is_foreign(name: str) -> bool:
    return sum(map(_SOUNDS.count, name)) >= 2
