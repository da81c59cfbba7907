"""Names in Chinese characters, by jieba's tagger (MIT) and by how such names are built.

The tagger often cuts a name into pieces, or takes a foreign name for a place's. Two regularities mend that:
a Chinese name is a surname and one or two characters, and foreign names are spelled from a small stock.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import rjieba

from tracetap_capture.scrub.rules.names import CHINESE_SURNAME
from tracetap_capture.scrub.spans import HAN

_SOUND = (
    "[阿埃艾爱安昂奥巴芭柏拜班邦保堡鲍贝本比彼毕宾波伯勃博卜布查茨达戴黛丹当道得德登邓狄迪蒂丁杜敦顿多厄恩尔法凡范"
    "菲费芬冯佛夫弗福伏盖甘冈戈哥格贡古圭哈海罕汉豪赫黑亨胡华怀霍基吉加贾杰捷金卡喀凯坎康柯科克肯库夸奎拉腊莱赖兰朗"
    "劳勒雷蕾黎里理丽莉利廉列烈林琳隆卢鲁路露伦罗洛吕马玛迈麦曼梅门蒙孟米密明缪摩莫墨默姆穆那娜纳乃奈南内尼妮涅宁纽努"
    "诺欧帕派潘庞培佩彭皮珀泼普齐奇契恰钱乔切琴钦琼丘萨塞赛桑瑟森沙莎珊绍舍申什施史士舒丝斯思松苏索塔泰坦汤唐陶特提汀"
    "图托瓦万旺威韦维温文翁沃乌伍西希锡席夏肖歇谢辛欣休逊雅亚扬耶叶伊依因尤约泽扎詹兹佐卓朱甫根]"
)
_PASSAGE = re.compile(f"[{HAN}][^\n]{{0,1000}}")
_SURNAME, _SOUNDS = re.compile(CHINESE_SURNAME), re.compile(f"{_SOUND}+")
# A foreign first and last name, which a dot separates.
_DOTTED = re.compile(rf"(?:{_SOUND}{{1,8}}|[{HAN}]{{1,2}})(?:[·•・](?:{_SOUND}{{2,8}}|[{HAN}]{{2}}|[A-Z]))+")
_GRAMMAR_TAGS = ("u", "p", "c", "r", "d", "f", "m", "y", "w")  # Particles, pronouns, numbers and the like.
_NEVER_GIVEN = re.compile(f"[^{HAN}]|[是有说在的了和与为人们年月日市省县区州军族氏姓家]")
_NAME_TAGS = ("nr", "nrt", "nrfg", "nz", "x", "g")  # People, other proper names, and unknown words.
# Surnames that are seldom a word too.
_ONLY_SURNAMES = "王李张刘陈杨黄赵吴徐孙朱胡郭罗郑梁谢宋唐邓韩冯曹彭肖董潘袁蔡蒋杜魏苏吕卢姚沈崔谭"
_TITLES = ("宗", "帝", "公", "王", "祖", "妃")
_PLACE_ENDINGS = ("亚", "堡", "斯坦", "兰")
MAX_NATIVE_LENGTH, MIN_FOREIGN_LENGTH = 3, 3


class _Word(NamedTuple):
    text: str
    tag: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class ChineseNames:
    def find(self, text: str) -> Iterator[tuple[int, int]]:
        for passage in _PASSAGE.finditer(text):
            words, at = [], passage.start()
            for word, tag in rjieba.tag(passage[0]):
                words.append(_Word(word, tag, at))
                at += len(word)
            yield from (found.span() for found in _DOTTED.finditer(text, *passage.span()))
            for index in range(len(words)):
                if end := _native_end(words[index : index + 3]) or _foreign_end(words[index : index + 8]):
                    yield words[index].start, end


def _native_end(words: list[_Word]) -> int | None:
    first, *rest = words
    is_tagged = first.tag.startswith("nr")
    if not _SURNAME.match(first.text):
        is_name = is_tagged and (len(first.text) == MAX_NATIVE_LENGTH or first.text.endswith(_TITLES))
        return first.end if is_name and len(first.text) > 1 else None
    is_surname = bool(_SURNAME.fullmatch(first.text))
    end = first.end if len(first.text) > 1 and (is_tagged or first.tag == "x") else None
    for word in rest:
        if word.end - first.start > MAX_NATIVE_LENGTH or _NEVER_GIVEN.search(word.text):
            break
        is_given = is_tagged or word.tag in _NAME_TAGS or (is_surname and first.text in _ONLY_SURNAMES)
        if word.tag.startswith(_GRAMMAR_TAGS) or not is_given or not (end or is_surname or first.tag == "ns"):
            break
        end = word.end
    return end


def _foreign_end(words: list[_Word]) -> int | None:
    """A run of words that are only sounds. A short one that is a known place or thing stays."""
    run = list(takewhile(lambda word: _SOUNDS.fullmatch(word.text), words))
    if not run:
        return None
    length = run[-1].end - run[0].start
    is_unknown = (
        len(run) > 1 or run[0].tag in _NAME_TAGS or (length > 3 and not run[0].text.endswith(_PLACE_ENDINGS))
    )
    is_tagged = any(word.tag.startswith("nr") and len(word.text) > 1 for word in run)
    return run[-1].end if is_tagged or (is_unknown and length >= MIN_FOREIGN_LENGTH) else None
