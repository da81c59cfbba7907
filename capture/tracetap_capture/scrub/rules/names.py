"""People's names after a cue, or with a title or a patronymic. `scrub.names` finds the others."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.names.capitalised import PARTICLE, word_letter
from tracetap_capture.scrub.names.lexicon import PLAIN_WORDS, letter_of
from tracetap_capture.scrub.spans import (
    DEVANAGARI,
    HAN,
    KANA,
    LOWER,
    UPPER,
    Finder,
    Rule,
    Span,
    any_of,
    around,
    following,
)

FIELD_REACH = 160  # Characters on each side in which the other fields of an object are looked for.

# Capitalised words that follow the same cues and are no names.
_NOT_A_NAME = any_of(
    """I The A An And But Or If In On At To Of For From With Is It Its This That We You Your My Our Please Not
    No Yes Sir Sirs Madam All Everyone Team Customer Customers User Users Client Colleagues? Friends? Reader
    Diary Hiring Manager Support Service Services Sales Success Valued World There Name Email Phone Address
    None Null True False Unknown Anonymous String Optional Required Field Test Example Admin Assistant Bot
    Claude Gemini Copilot Alexa Siri Qwen Llama Python Java English Chinese Russian Mom Dad Santa
    Pepper Who Very So Herr Frau Damen Doktor Kunde Kundin Madame Monsieur Señor Señora Senhor Senhora Cliente
    Sr Sra Dra Equipo Equipe Président Directeur Ich Sie Mein Meine Je Mon Mi Meu Minha Eu Le La El
    Mr Mrs Ms Miss Dr Prof Professor Doctor First Last Full Information Details Data Id Number Experience
    (?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day
    Коллеги Клиент Пользователь Команда Господа Друзья Мир Имя Фамилия Отчество Телефон Почта Адрес Паспорт
    Банк Россия России Компания Администрация Служба"""
)
_WORD = (
    rf"(?=[{UPPER}])(?!{_NOT_A_NAME}\b)(?:Ma?c|[OD]['’])?[{UPPER}][{LOWER}]{{1,24}}"
    rf"(?:-[{UPPER}]?[{LOWER}]{{1,24}})?(?![{UPPER}{LOWER}_(])"
)
_IN_CAPITALS = rf"[{UPPER}][{UPPER}'-]{{1,24}}\b"
_MORE = rf"(?: (?:[{UPPER}]\.? |{PARTICLE} ){{0,2}}{_WORD})"
_ANY_NAME, _FULL_NAME = f"{_WORD}{_MORE}{{0,3}}", f"{_WORD}{_MORE}{{1,3}}"

CHINESE_SURNAME = (
    "(?:欧阳|司马|上官|诸葛|司徒|夏侯|皇甫|慕容|令狐|尉迟|["
    "王李张刘陈杨黄赵吴周徐孙马朱胡郭何林高罗郑梁谢宋唐许邓韩冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁"
    "任卢姚沈钟姜崔谭陆范汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫雷龙黎史陶贺毛段郝顾龚邵万覃武钱戴严"
    "佟莫孔向常汤康易乔赖文施洪辛柯庄温傅萧阎季俞章鲁葛伍申尤毕聂焦邢岳齐梅童涂倪翟殷詹耿兰颜柳纪舒祝凌"
    "張劉陳楊黃趙吳孫馬羅鄭謝許鄧韓馮蔣葉蘇呂盧鍾譚陸賴蕭])"
)
# Ordinary words that start like a surname, and characters that end a name and begin the next word.
_ORDINARY = any_of(
    """方式 方法 方面 方案 方便 方向 高级 高中 高峰 高兴 高效 周末 周[一二三四五六日] 任何 任务 常用
    常见 文件 文档 文字 文本 金额 金融 程序 程度 许多 余额 马上 范围 严重 付款 申请 何时 白天
    万一 陆续 曾经 温度 章节 江苏 江西 黄金 毕业 向量 钱包 石油 史上 于是 焦虑 顾问 段落"""
)
_NOT_IN_NAME = (
    "的了是在和与跟说来今请先女电手我你他她们吗呢吧啊要想把给就也都又还已这那去到为收住身地老同等不有会能"
)
_CHINESE_NAME = rf"(?!{_ORDINARY}){CHINESE_SURNAME}(?:(?![{_NOT_IN_NAME}])[{HAN}]){{1,2}}"
_CHINESE_WHOLE = rf"{_CHINESE_NAME}(?:(?![{HAN}])|(?=[{_NOT_IN_NAME}]))"
PERSON = re.compile(rf"{_ANY_NAME}|{_CHINESE_WHOLE}")

_JAPANESE_WORD = f"(?:[{HAN}々]{{1,5}}+|[ァ-ヺー]{{2,10}}+)"
_HINDI_WORD = rf"(?!(?:है|हैं|और|क्या|नहीं|गलत|बदल\S*|भी|तो|में|से|का|की)(?![{DEVANAGARI}]))[{DEVANAGARI}]++"

_PERSON_ROLES = any_of(
    """first last full given family middle maiden sur real legal customer client contact patient recipient
    sender holder owner employee applicant guest passenger student person"""
)
_RELATIONS = any_of(
    """wife husband partner son daughter kid child mother father mom dad brother sister friend boss manager
    colleague coworker neighbou?r landlord doctor girlfriend boyfriend"""
)
_VALUE = r"""["'*\]]{0,2} ?[:=：>—] ?\*{0,2} ?["']?"""

_NOT_TOLD = any_of(
    "hai kya not on in the a spelled missing wrong too very so hard and but from i на в к не по и а я"
)
_SMALL_WORD = rf"(?!{_NOT_TOLD}\b)[{LOWER}]{{2,20}}"
_SMALL_NAME = rf"{_SMALL_WORD}(?: {_SMALL_WORD})?(?=[,.!\n]|\Z| (?:and|и|und|y|et|e|hai)\b)"

# Each entry: the cues, then what must follow them.
_CUED = (
    # After these even a word in lower case is a name.
    (
        r"my (?:(?:first|last|full|maiden) )?name(?: is|'s) |меня зовут |мо[её] имя |моя фамилия "
        r"|mein name ist |ich hei(?:ß|ss)e |me llamo |mi nombre es |je m(?:'|’)appelle "
        r"|mon nom est |meu nome é "
        r"|me chamo |chamo-me |(?:mera|ka) naam ",
        rf"(?:[—-] )?(?P<value>{_ANY_NAME}|{_SMALL_NAME})",
    ),
    # The cue leaves no doubt, so one capitalised word is enough.
    (
        rf"(?-i:Mrs?|Ms|Miss|Mx|Dr|Prof)\.? |(?-i:Dear) |(?:his|her|maiden) name is |my {_RELATIONS},? "
        r"|call me |attn:? |(?:account|card) ?holder(?: is|:)? |under the name (?:of )?|in the name of "
        r"|(?:его|е[её]) зовут |уважаем(?:ый|ая) |г-(?:н|жа) |господин[ау]? |госпож[аеи] |на имя |фио:? "
        r"|граждан(?:ин|ка) |получател[ья](?::| —)? |заявление от |сотрудни(?:к|ца) |пациент(?:ка)? "
        r"|\s(?-i:Herrn?|Hr\.|Mme\.?|Mlle|Monsieur|Madame|Sra?\.?|Srta\.|Dra\.?|Doña|Dona|Shri|Smt\.?) "
        r"|[^e] (?-i:Frau) |geehrte frau |liebe frau |señora? |senhora? |a nombre de |au nom de |em nome de ",
        rf"(?P<value>{_ANY_NAME})",
    ),
    # Greetings.
    (
        r"(?-i:Hi|Hello|Hey|Thanks|Здравствуйте|Привет|Добрый день),? ",
        rf"(?P<value>{_ANY_NAME})(?=,|[!.]?\n|! )",
    ),
    (r"(?-i:[Tt]his is) ", rf"(?P<value>{_FULL_NAME})(?= (?:from|calling|speaking|again)\b)"),
    # Fields.
    (
        rf"{_PERSON_ROLES}[ _-]?name|[\"'](?:fio|recipient|customer|patient|passenger|holder)"
        r"|фамилия|имя|отчество|фио|vorname|nachname|ansprechpartner(?:in)?|apellidos?|nombre completo|prénom"
        r"|sobrenome|nome completo|\"nome|\"nombre|\"nom|titular|user\.name|\"(?:first|last)\"",
        rf"{_VALUE}(?P<value>{PERSON.pattern})(?![\w.]*[(\[])",
    ),
    (r"(?:user\.name|@author) ", rf"""["']?(?P<value>{_FULL_NAME})"""),
    # Japanese and Hindi.
    (
        "氏名|名前|担当者|宛名|名義人?|フリガナ",
        rf"""["']?(?:[:：] ?["']?|は、?)"""
        rf"(?P<value>{_JAPANESE_WORD}(?:[ ・]{_JAPANESE_WORD})?)(?=です|と|[^{KANA}]|\Z)",
    ),
    ("मेरा नाम |नाम ?: ?", rf"(?P<value>{_HINDI_WORD}(?: {_HINDI_WORD}){{0,2}})"),
    # Chinese. After the weaker cues, the name must also visibly end.
    (
        "我叫|名叫|[他她]叫|名字[叫是]|姓名|户名|收件人|收货人|寄件人|联系人|收款人|持卡人|申请人|负责人"
        "|[甲乙]方|患者|乘客|旅客|本人|签名",
        rf"""["']?[是为：: ]{{0,3}}["']?(?P<value>{_CHINESE_NAME})""",
    ),
    (
        "我是|联系|客户|同事|员工|经理|[转发寄]给|尊敬的|儿子|女儿|朋友|转告|抄送|老[公婆]|[原被]告|主任",
        rf"[：: ]?(?P<value>{_CHINESE_WHOLE})",
    ),
)

# These cues also come before things, so the words must not all be ordinary ones.
_WEAKLY_CUED = (
    (
        r"(?:regards|sincerely|cheers|thanks|thank you|so much|best|wishes|yours|yours truly|с уважением),"
        r"|gr(?:ü|ue)(?:ß|ss)en?|gruß|cordialement|saludos|atentamente|atenciosamente|cumprimentos",
        rf",?(?:\s{{1,4}}(?={_FULL_NAME})|\s{{0,2}}\n)(?P<value>{_ANY_NAME})(?=[.,]?[ \r]*(?:\n|\Z|\"))",
    ),
    (
        r"(?-i:I am|I'm|I’m|Я,) |\n(?:from|to|cc|author|contact|owner|maintainer): |-by: |<name>"
        r"|(?:patient|customer|employee|applicant|tenant|recipient|colleague|signed by|on behalf of)[,:]? "
        r"|(?:guest|witness|kin|holder|attendees?|inhaber(?:in)?): |:[0-9]{4}:[0-9]{3,4}:"
        r"|(?:клиент|заявитель|менеджер|коллега|контактное лицо):? ",
        rf"(?P<value>{_FULL_NAME})",
    ),
    # As tickets and forms print it: GREER, MADELINE A.
    (
        r"(?:name|guest|passenger|patient|holder|insured|employee|nom|nombre|nome):? ",
        rf"(?P<value>{_IN_CAPITALS}(?: {_IN_CAPITALS}){{0,2}}(?:, ?|/){_IN_CAPITALS}(?: [A-Z]+\b)?)",
    ),
    (r"[(,] ?(?:first|last|given)=[\"']", rf"(?P<value>{_ANY_NAME})[\"']"),
)

_BARE_NAME = re.compile(rf"{_VALUE}(?P<value>{_FULL_NAME}|{_CHINESE_WHOLE})(?=[\"',<\n\r]|\Z)")
_OF_A_PERSON = re.compile(r"mail|phone|mobile|age(?<!\wage)\b|birth|dob|passport|gender|ssn")
_OF_ANYONE = re.compile(r"addr|card|contact")


def _may_be_person(name: str) -> bool:
    """Unlike "Safety Officer", "Acme Billing" and "Google"."""
    letters = {word_letter(word) for word in re.split(r"[ ,/.]+", name) if len(word) > 1}
    return "X" not in letters and not letters <= set("WLP") and letters != {"W", "r"}


def _is_no_product(name: str) -> bool:
    return letter_of(name) != "X"


def _find_name_field(text: str, at: int) -> Iterator[Span]:
    """A bare `name` is as often a product's or a build step's. The fields beside it tell."""
    found = _BARE_NAME.match(text, text.rfind("ame", 0, at - 2) + 3)
    if not found:
        return
    name, beside = found["value"], text[max(0, at - FIELD_REACH) : at + FIELD_REACH].lower()
    if (
        not name.isascii()
        or _OF_A_PERSON.search(beside)
        or (_OF_ANYONE.search(beside) and _may_be_person(name))
    ):
        yield Span(*found.span("value"), "name", cued=True)


_PATRONYMIC_ENDING = "(?:[ое]вич(?:[аеу]|ем)?|(?:[ое]в|ич)н(?:[аеуы]|ой))"
_WITH_PATRONYMIC = (
    rf"(?<!\w)(?P<value>(?:{_WORD} ){{1,2}}[А-Я][а-яё]{{1,14}}{_PATRONYMIC_ENDING}\b(?: {_WORD})?)"
)
_RUSSIAN_SURNAME = r"[А-Я][а-яё]{1,20}(?:[оеё]в|[иы]н|[сц]к|енк|ук|юк|ян)[а-я]{0,3}\b"
_WITH_INITIALS = (
    rf"(?<!\w)(?:[А-Я][а-яё]{{2,20}} [А-Я]\. ?[А-Я]\.(?! ?[А-Я][а-яё])"
    rf"|{_RUSSIAN_SURNAME} [А-Я]\. ?[А-Я]\.|[А-Я]\. ?[А-Я]\. ?{_RUSSIAN_SURNAME})"
)
_CHINESE_TITLE = "(?:先生|女士|小姐|老师|医生|律师|经理)"
# 小陈, 老周 and 张总, with the surnames that make no ordinary word in these places.
_PLAIN_SURNAME = "[王李张刘陈杨赵吴周徐孙朱郭郑梁宋邓韩冯曹彭肖董潘袁蔡蒋杜魏吕卢姚沈崔谭汪廖贾邹秦邱尹薛]"
_FAMILIAR = rf"[小老]{_PLAIN_SURNAME}(?![子期末边国者])|{_PLAIN_SURNAME}总(?![是结共计数统理额体量])"

_TITLED = (
    rf"(?P<value>{_CHINESE_NAME}(?=先生|女士|小姐)|{CHINESE_SURNAME}"
    rf"(?=先生|女士|小姐)|{_PLAIN_SURNAME}){_CHINESE_TITLE}"
)

_INTRODUCTION = (
    r"(?:i am|i'm|i’m|this is|ich bin|ich bin d(?:er|ie)|hier ist"
    r"|hier spricht|soy|habla|je suis|c'est|sou [oa]"
    r"|aqui é [oa]|это) |\s(?-i:M\.) "
)
_LOWER_CASE_WORD = re.compile(rf" ?([{LOWER}]{{3,20}})(?![\w(.]\w|\w)")


def _is_no_word(name: str) -> bool:
    return letter_of(name.split()[0]) in "GgSRa"


def _lower_case_name(first_letters: str) -> Finder:
    """A finder for a name without capitals, whose first word has one of these letters in the lexicon."""

    def find(text: str, at: int) -> Iterator[Span]:
        end, letters = at, first_letters
        while (word := _LOWER_CASE_WORD.match(text, end)) and letter_of(word[1]) in letters:
            end, letters = word.end(), "GSRF"
        if end > at:
            yield Span(at, end, "name", cued=True)

    return find


# A name before its email address, as in mail and in git.
_BEFORE_EMAIL = (
    r"""(?:(?<=[:,] )|(?<=["'\n])|\A)(?P<value>[^\W\d_][\w.'’-]{0,24}(?: [^\W\d_][\w.'’-]{0,24}){1,2})"? <"""
    r"[\w.+-]{1,64}@"
)


def _is_sender(text: str) -> bool:
    return all(
        word.istitle() or letter_of(word) not in PLAIN_WORDS for word in text.split()
    ) and _may_be_person(text.title())


RULES = (
    *(Rule(cues, following(pattern, "name", _is_no_product)) for cues, pattern in _CUED),
    *(Rule(cues, following(pattern, "name", _may_be_person)) for cues, pattern in _WEAKLY_CUED),
    Rule(r" <[a-z0-9._+-]+@", around(_BEFORE_EMAIL, "name", 140, 2, _is_sender)),
    Rule(_INTRODUCTION, _lower_case_name("G")),
    Rule(r"\s(?-i:mrs?|ms|dr|herrn?|frau|sra?|mme)\.? ", _lower_case_name("GSR")),
    Rule(
        r"[\s\"'<*]n(?-i:ame)[\"'*]{0,2} ?[:=>][\"'* ]{0,4}(?-i:[A-Z][a-z]|[\xc3-\xe9][\x80-\xbf])",
        _find_name_field,
    ),
    # Where the cue also comes before other words, the name must not be an ordinary word.
    Rule(_INTRODUCTION, following(rf"(?P<value>{_ANY_NAME})", "name", _is_no_word)),
    Rule(_PATRONYMIC_ENDING, around(_WITH_PATRONYMIC, "name", 64, 32)),
    Rule(r"(?-i:[А-Я]\. ?[А-Я]\.)", around(_WITH_INITIALS, "name", 32, 32)),
    # How a parcel is addressed.
    Rule("收[）)。\\n]", around(rf"(?<![{HAN}])(?P<value>{_CHINESE_NAME})[ （(]?收", "name", 8, 0)),
    Rule(_CHINESE_TITLE, around(_TITLED, "name", 6, 0)),
    Rule(f"[小老]{_PLAIN_SURNAME}|{_PLAIN_SURNAME}总", around(_FAMILIAR, "name", 2, 2)),
)
