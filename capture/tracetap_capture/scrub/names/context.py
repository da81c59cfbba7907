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
    regards cheers love says said mr mr. mrs mrs. ms. dr. passenger guest plaintiff defendant witness nanny
    babysitter neighbour neighbor girlfriend boyfriend flatmate grandson granddaughter stepson stepdaughter
    birthday congratulations attendees assignee interviewer lawyer attorney solicitor therapist dentist kin
    policyholder beneficiary cardholder blame blamed warn warned introduce introduced thanked reminded
    hallo liebe lieber danke grüße gruß kollege kollegin kunde kundin sohn tochter mann bruder schwester chef
    mieter mieterin patientin frag bin heiße herr herrn frau nachbar nachbarin freund freundin oma
    opa tante onkel familie
    hola soy gracias querido querida estimado estimada saludos hijo hija esposo esposa marido hermano hermana
    madre padre amigo amiga jefe jefa cliente clienta paciente compañero compañera atentamente
    don doña señor señora tío tía abuelo abuela vecino vecina primo prima novio novia doctor doctora
    bonjour salut merci cher chère suis cordialement fils fille mari femme frère sœur mère père ami amie
    collègue locataire docteur maître famille voisin voisine oncle tante copain copine
    olá oi sou obrigado obrigada prezado prezada caro cara filho filha irmão irmã mãe pai colega chefe
    atenciosamente abraços dona seu tio tia avô avó vizinho vizinha doutor doutora namorado namorada
    привет спасибо дорогой дорогая сын дочь муж жена брат сестра мама папа друг подруга коллега клиент
    клиентка менеджер истец ответчик ответственный исполнитель директор врач спроси скажи передай передайте
    сказал сказала заявил заявила попроси напиши позвони скажите напомни попросите поздравь бабушка дедушка
    тётя дядя сосед соседка начальник"""
)
_AFTER_PERSON = _words(
    """said says asked asks told tells wrote replied replies mentioned thinks thought wants wanted called
    emailed phoned texted complained agreed promised suggested explained confirmed approved reviewed signed
    commented reported requested lives lived works worked joined left resigned retired died married met
    owes paid booked ordered here speaking who herself himself et jr sr gave
    spoke knows believes feels forgot quit hates loves likes prefers insists
    sagt sagte meint schrieb fragt fragte wohnt möchte dijo dice escribió preguntó vive quiere llamó dit
    habite veut écrit disse falou pediu mora quer ligou hier aquí aqui ji sahab ko ne ka ki se
    сказал сказала говорит написал написала просил просила спросил спросила заявил заявила сообщил сообщила
    отметил отметила считает звонил звонила живет живёт"""
)
# Words that come before a person as often as before a thing.
_LINKS = _words(
    """to with from by for and or maybe add call email contact message text is was it's its that when if
    under though because mit von für und an bei con para por y a que avec à et pour par c'est com e o
    у с от для и"""
)
_VERBS = _words(
    """is was has had will would can isn wasn hasn won can didn doesn needs took made got sent went came keeps
    ist hat war kommt está tiene fue est tem foi vai"""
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
    theme edition day cup trophy
    init initialization correction length constant shift effect criterion estimator estimate approximation
    expansion integral operator norm metric score similarity correlation regression sampling encoding coding
    code cycle engine motor curve gradient window plot map graph heap hash bound limit rank chain curse
    lymphoma sarcoma palsy virus fever procedure maneuver reaction cell cells acid doctrine plan treaty
    palace castle cathedral abbey church temple canal dam falls desert strait gulf coast province state
    pizza salad sauce cake sponge crackers apples tea cocktail cheese wine jeans shoes boots bag
    screwdriver wrench key bulb terrier spaniel ira stock shares index fund eyes"""
)
# And so is a name after one of these.
_BEFORE_THING = _words(
    """st. san santa santo são sao saint sainte st sankt fort port lake mount mt cape hurricane storm project
    operation hotel университет теорема теоремы теореме теорему закон закона закону метод метода методом
    алгоритм алгоритма формула формуле формулу ряд ряда уравнение уравнения критерий преобразование
    распределение имени улица улице проспект площадь таблица таблицу таблице премия премию метро памятник
    принцип правило число числа постоянная эффект болезнь синдром треугольник"""
)
_KEYWORDS = _words(
    """class import new def struct enum interface extends implements type return raise except throws as
    package namespace trait impl func fn var let const public private static final void isinstance del"""
)

_ARTICLES = _words(
    "the der die das dem den des im am zum zur vom beim ein eine einen einem einer el los las le les"
)
_BEFORE_PLACE = _words("in near via nach aus richtung")
_ENGLISH = re.compile(r" (?:the|and|is|of|with|or|are|then|to) ")
_DETERMINERS = _words("the a an all this these your my our their them it as")

_WORD_AFTER = re.compile(r"(?:['’]s?|,)?[ -]([^\W\d]+)")
_CODE_BEFORE = (".", "/", "\\", "$", "::", "-> ", "= ", "_", "&")
_CODE_AFTER = re.compile(r"[(\[_/\\{=]|\.\w|<(?!/)|::|\)?:\n  | [={]| import | v?\d+\.\d")
_COMMENT = re.compile(r'''(?:  |\t)(?! *[-•] )|# | \* |//|/\*|r?"""''')
_CODE_LINE = re.compile(r"\w\(| = |[{;]\Z")
_SPEECH = re.compile(r": [^\W\d][\w']*,? [a-z]")
_FIRM = re.compile(r"(\b[A-Z]\w+) & (?:\1|[A-Z]\w+['’]s|Co|Sons|Gamble|Young|Spencer|Decker|Noble|Gabbana)\b")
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

    def is_place_or_kind(self) -> bool:
        """As in "in Eugene", "a Phillips screwdriver" and "Procter & Gamble"."""
        text, start, end = self._text, self._start, self._end
        if self._before in ("a", "an"):  # In Spanish and Portuguese, "a" comes before a person.
            return bool(self._after and _ENGLISH.search(text, max(0, start - 60), end + 60))
        is_firm = (self._before == "&" or text.startswith(" & ", end)) and _FIRM.search(
            text, max(0, start - 24), end + 24
        )
        return bool(is_firm) or (self._before in _BEFORE_PLACE and not text.startswith(("'s", "’s"), end))

    def is_subject(self) -> bool:
        """Before a verb, or as the speaker in a dialogue."""
        text, start = self._text, self._start
        if self._after.endswith(("ал", "ил", "ла", "лся", "лась", "ет", "ит")):  # A Russian verb.
            return True
        return self._after in _VERBS or (
            text[max(0, start - 1) : start] in "\n" and bool(_SPEECH.match(text, self._end))
        )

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
