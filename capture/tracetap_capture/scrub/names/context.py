"""What the words around a candidate say about it, in the languages that put spaces between words."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that come before a person, and seldom before a thing.
_BEFORE_PERSON = _words(
    """ask asked tell told thank thanks thx cc bcc ping pinged met meet emailed texted phoned invite invited
    remind inform notify congratulate congrats hi hey hello dear bye sorry welcome morning afternoon named
    i'm attn officer nurse coach judge detective sergeant captain professor pastor senator president
    uncle aunt auntie grandma grandpa grandmother grandfather cousin niece nephew wife husband son daughter
    brother sister mother father mum mom dad friend boss colleague coworker roommate fiance fiancee partner
    manager supervisor landlord tenant patient customer employee candidate applicant student teacher
    assignee reviewer reporter author owner interviewed hired fired promoted married signed sincerely
    regards cheers love says said mr mr. mrs mrs. ms. dr. passenger
    hallo liebe lieber danke grüße gruß kollege kollegin kunde kundin sohn tochter mann bruder schwester chef
    mieter mieterin patientin frag bin heiße
    hola soy gracias querido querida estimado estimada saludos hijo hija esposo esposa marido hermano hermana
    madre padre amigo amiga jefe jefa cliente clienta paciente compañero compañera atentamente
    bonjour salut merci cher chère suis cordialement fils fille mari femme frère sœur mère père ami amie
    collègue locataire
    olá oi sou obrigado obrigada prezado prezada caro cara filho filha irmão irmã mãe pai colega chefe
    atenciosamente abraços
    привет спасибо дорогой дорогая сын дочь муж жена брат сестра мама папа друг подруга коллега клиент
    клиентка менеджер истец ответчик ответственный исполнитель директор врач спроси скажи передай передайте
    сказал сказала заявил заявила попроси напиши позвони"""
)
_AFTER_PERSON = _words(
    """said says asked asks told tells wrote replied replies mentioned thinks thought wants wanted called
    emailed phoned texted complained agreed promised suggested explained confirmed approved reviewed signed
    commented reported requested lives lived works worked joined left resigned retired died married met
    owes paid booked ordered here speaking who herself himself et jr sr
    sagt sagte meint schrieb fragt fragte wohnt möchte dijo dice escribió preguntó vive quiere llamó dit
    habite veut écrit disse falou pediu mora quer ligou ji sahab ko ne ka ki se
    сказал сказала говорит написал написала просил просила спросил спросила заявил заявила сообщил сообщила
    отметил отметила считает звонил звонила живет живёт"""
)
# Words that come before a person as often as before a thing.
_LINKS = _words(
    """to with from by for and or maybe add call email contact message text is was it's its that when if
    mit von für und an bei con para por y a avec à et pour par com e o у с от для и"""
)
# A name before one of these is the name of a thing.
_THINGS = _words(
    """algorithm theorem lemma law laws equation equations formula method test distribution distance transform
    series constant number numbers sequence matrix filter process model optimizer criterion coefficient rule
    principle paradox effect conjecture inequality identity function polynomial notation sort tree cipher
    index ratio divergence entropy loss kernel space diagram chart scale syndrome disease prize award medal
    university college school institute hospital clinic foundation museum library center centre hall
    airport station stadium bridge tower square street avenue road boulevard river lake island islands bay
    valley county city beach mountains act inc ltd llc llp corp gmbh ag plc company group bank motors
    airlines brothers sons holdings capital partners labs systems technologies software studio studios
    hotel cafe restaurant store framework server database cluster api sdk cli license licence font sans
    theme edition day cup trophy"""
)
# And so is a name after one of these.
_BEFORE_THING = _words(
    """st. san santa santo são sao saint sainte st sankt fort port lake mount mt cape hurricane storm project
    operation hotel университет теорема теоремы теореме теорему закон закона закону метод метода методом
    алгоритм алгоритма формула формуле формулу ряд ряда уравнение уравнения критерий преобразование
    распределение имени улица улице проспект площадь"""
)
_KEYWORDS = _words(
    """class import new def struct enum interface extends implements type return raise except throws as
    package namespace trait impl func fn var let const public private static final void isinstance del"""
)

_ARTICLES = _words(
    "the der die das dem den des im am zum zur vom beim ein eine einen einem einer el los las le les"
)
_DETERMINERS = _words("the a an all this these your my our their them it as")

_WORD_AFTER = re.compile(r"(?:['’]s?|,)?[ -]([^\W\d]+)")
_CODE_BEFORE = (".", "/", "\\", "$", "::", "-> ", "= ", "_", "&")
_CODE_AFTER = re.compile(r"[(\[_/\\{=]|\.\w|<(?!/)|::|\)?:\n  | [={]| import | v?\d+\.\d")
_COMMENT = re.compile(r'''(?:  |\t)(?! *[-•] )|# | \* |//|/\*|r?"""''')
_CODE_LINE = re.compile(r"\w\(| = |[{;]\Z")
_SPEAKER = re.compile(r"(?:\d:\d\d|[AP]M)\]? \Z")  # After the time, in the log of a chat.


def word_before(text: str, start: int) -> str:
    words = text[max(0, start - 20) : start].rstrip(' \n*",:—–-').rsplit(None, 1)
    return words[-1].lstrip('"(*').lower() if words else ""


def word_after(text: str, end: int) -> str:
    found = _WORD_AFTER.match(text, end, end + 24)
    return found[1].lower() if found else ""


def is_thing_word(word: str) -> bool:
    return word.lower() in _THINGS


class Context:
    """The surroundings of one candidate."""

    __slots__ = ("_after", "_before", "_end", "_start", "_text")

    def __init__(self, text: str, start: int, end: int) -> None:
        self._text, self._start, self._end = text, start, end
        self._before, self._after = word_before(text, start), word_after(text, end)

    def names_a_thing(self) -> bool:
        """As in "Newton's method" and "San Diego"."""
        return self._after in _THINGS or self._before in _BEFORE_THING

    def is_code(self) -> bool:
        """Whether the candidate is an identifier, which a placeholder would break."""
        return (
            self._before in _KEYWORDS
            or self._text.endswith(_CODE_BEFORE, 0, self._start)
            or bool(_CODE_AFTER.match(self._text, self._end))
            or self._is_operand()
        )

    def _is_operand(self) -> bool:
        text, start, end = self._text, self._start, self._end
        if not (text.endswith(("(", "[", ", ", ": "), 0, start) and text.startswith(tuple(",)]:;"), end)):
            return False
        floor = max(0, start - 120)
        line = text[max(floor, text.rfind("\n", floor, start) + 1) : end + 120].partition("\n")[0]
        return bool(_CODE_LINE.search(line))

    def is_noun_or_verb(self) -> bool:
        """As in "der Koch" and "Bill the client"."""
        return self._before in _ARTICLES or self._after in _DETERMINERS

    def is_technical(self) -> bool:
        """Whether it is inside a comment's sentence, where a lone name mostly means a product."""
        text, start = self._text, self._start
        is_field = not (
            self._after or (text[max(0, start - 2) : start - 1].isalpha() and text[start - 1] == " ")
        )
        line = text.rfind("\n", max(0, start - 160), start) + 1
        is_comment = (line or start < 160) and _COMMENT.match(text, line)
        return self._before == "the" or bool(is_comment and not is_field)

    def has_person_cue(self) -> bool:
        return self._before in _BEFORE_PERSON or self._after in _AFTER_PERSON or self._is_speaker()

    def has_link(self) -> bool:
        return (
            self._before in _LINKS
            or self._after.endswith("ed")
            or self._text.startswith(("'s ", "’s "), self._end)
        )

    def _is_speaker(self) -> bool:
        text, start = self._text, self._start
        return text.startswith(": ", self._end) and bool(_SPEAKER.search(text, max(0, start - 8), start))
