"""Wordings for the scrubber, model-written and filled with random values. No value was ever issued.

In a wording, `{kind}` stands for a value that must go. The wordings in `clean.txt` must stay as they are,
and there the slots are impersonal: `{n12}` is twelve digits, `{hex40}` forty hex digits, `{b24}` base62.
"""

import base64
import json
import random
import re
import string
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "capture/scrub/wordings"
BASE62 = string.ascii_letters + string.digits
_SLOT = re.compile(r"\{([a-z_]+[0-9]*)\}")


class Values:
    """A method for each kind of value."""

    def __init__(self, seed=0):
        self.rng = random.Random(seed)

    def pick(self, options, separator="|"):
        return self.rng.choice(options.split(separator))

    def chars(self, alphabet, count):
        return "".join(self.rng.choices(alphabet, k=count))

    def shaped(self, shapes):
        """One of the shapes, with a digit for each #."""
        return re.sub("#", lambda _: self.chars(string.digits, 1), self.pick(shapes))

    def email(self):
        local = self.shaped("ana.kovac|t_okafor##|zhangwei####|#########|o'neil+shop|Ivan-Petrov|m.j.ruiz")
        return f"{local}@{self.pick('example.com|mail.example.ru|qq.example.cn|dept.example.co.uk')}"

    def phone_en(self):
        return self.shaped(
            "(41#) 55#-####|61#-55#-####|21#55#####|+1 3## 55# ####|+44 77## 9#####|077## 9#####"
        )

    def phone_zh(self):
        return self.shaped(
            "13#########|15# #### ####|+86 18#########|010-6#######|0755-8#######|17#-####-####"
        )

    def phone_ru(self):
        return self.shaped("+7 9## ###-##-##|8 (9##) ###-##-##|89#########|+79#########|8 495 ### ## ##")

    def phone_local(self):
        return self.shaped("5## ####|6#-##-##-##|7## ### ###|04## ## ## ##|9### ####|(3#) 7##-###")

    def card(self):
        body = self.shaped(
            "4##############|54#############|37############|6222##############|2200###########"
        )
        total = sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(reversed(body)))
        number = body + str(-total % 10)
        return self.pick("|| |-").join(re.findall(".{1,4}", number))

    def iban(self):
        country, account = self.shaped(
            "DE ##################|GB BARC##############|NL ABNA##########"
        ).split()
        check = 98 - int("".join(str(int(c, 36)) for c in f"{account}{country}00")) % 97
        return self.pick("| ").join(re.findall(".{1,4}", f"{country}{check:02}{account}"))

    def ip(self):
        if self.rng.random() < 0.25:
            return "2001:db8:" + ":".join(f"{self.rng.getrandbits(16):x}" for _ in range(6))
        return ".".join(str(self.rng.randint(low, 223)) for low in (11, 0, 0, 1)).replace("127.", "128.")

    def ssn(self):
        return self.shaped("4##-5#-####|2##-1#-####|3## 4# ####|5########")

    def cn_id(self):
        body = self.shaped("11010519#|44030619#|51010420") + self.shaped("#0")[:1]
        body = body.ljust(10, "0") + self.shaped("0314|1127|0702") + self.shaped("###")
        return body + "10X98765432"[sum(int(d) * 2 ** (17 - i) for i, d in enumerate(body)) % 11]

    def snils(self):
        return self.shaped("1##-###-### ##|1##########|1## ### ### ##")

    def inn(self):
        return self.shaped("77##########|50##########")

    def ru_passport(self):
        return self.shaped("45## ######|45 1# ######|40########|46## № ######")

    def passport(self):
        return self.shaped("E########|G########|5########|C0#X0#T4#")

    def key_vendor(self):
        prefix, size = self.pick(
            "sk-:48|sk-proj-:120|sk-ant-api03-:90|ghp_:36|github_pat_11A_:70|glpat-:20|hf_:34|AIza:35|sk_live_:24"
            "|xoxb-2481-77312-:24|npm_:36|gsk_:52|SG.:22|dop_v1_:64|LTAI5t:18|y0_:50|shpat_:32|pypi-AgE:80"
        ).split(":")
        return prefix + self.chars(BASE62, int(size))

    def key(self):
        alphabet = self.rng.choice(
            [BASE62, BASE62, BASE62 + "+/", "0123456789abcdef", BASE62[:26] + BASE62[52:]]
        )
        return self.chars(alphabet, self.rng.choice([24, 32, 32, 40, 64]))

    def private_key(self):
        label = self.pick("RSA |EC |OPENSSH ||ENCRYPTED ") + "PRIVATE KEY"
        lines = base64.encodebytes(self.rng.randbytes(300)).decode()
        return f"-----BEGIN {label}-----\n{lines}-----END {label}-----"

    def password(self):
        if self.rng.random() < 0.5:
            return self.shaped("quietharbor##|Maple####!|zima####|Tr0ub4dor&#|wang####$|Lemon_Tree##")
        return self.chars(BASE62, 2) + self.chars(BASE62 + "#!@%*", 8) + self.shaped("#k|R#")

    def name_en(self):
        return self.pick("Marta Okonkwo|Liam O'Rourke|Henrik van Dalen|Sunita Rao|Zoë McAllister")

    def name_zh(self):
        return self.pick("孙晓梅|何俊|司马文轩|郭志强|唐雨")

    def name_ru(self):
        return self.pick("Ольга Смирнова|Кузнецов Пётр Ильич|Тимур Галиев")

    def address_en(self):
        return self.shaped(
            "4## Hawthorn Close|1### W 4th Ave, Suite 2##|2# Birchwood Drive, Apt. 4C|Lindenstraße 4#"
        )

    def address_zh(self):
        return self.shaped(
            "文三路4##号3幢5##室|望京西园4区2##号楼|梧桐大道1##号翡翠花园8栋2单元|武康路1##弄5号"
        )

    def address_ru(self):
        return self.shaped("ул. Гагарина, д. 1#, кв. 2##|Ленинский проспект 3#, корп. 2|пр-т Победы 1##-45")

    def uuid(self):
        return "-".join(self.chars("0123456789abcdef", size) for size in (8, 4, 4, 4, 12))

    def make(self, kind):
        if found := re.fullmatch(r"(n|hex|b)(\d+)", kind):
            alphabet = {"n": string.digits, "hex": "0123456789abcdef", "b": BASE62}[found[1]]
            return self.chars(alphabet[1:], 1) + self.chars(alphabet, int(found[2]) - 1)
        return getattr(self, kind)()


def wordings(name):
    """One a line, with ⏎ for a line break."""
    lines = (FOLDER / f"{name}.txt").read_text().splitlines()
    return [line.replace("⏎", "\n") for line in lines if line and not line.startswith("## ")]


def filled(wording, values):
    """The text, and the kind and value of each slot. In a JSON text a value is escaped."""
    planted = []

    def plant(slot):
        planted.append((slot[1], value := values.make(slot[1])))
        return json.dumps(value)[1:-1] if wording.startswith('{"') else value

    return _SLOT.sub(plant, wording), planted


def is_gone(kind, value, wording, scrubbed):
    """Whether no telling piece of the value is left."""
    if kind == "private_key":
        value = value.split("-----")[2]
    if kind == "email":
        value = value.partition("@")[0]
    if wording.startswith('{"'):
        scrubbed = json.dumps(json.loads(scrubbed), ensure_ascii=False)
    left = re.sub(r"<[A-Z_]+_[0-9a-f]{8}>", "\0", scrubbed)
    size = 2 if kind.endswith("_zh") and not kind.startswith("phone") else min(5, len(value))
    pieces = (value[at : at + size] for at in range(len(value) - size + 1))
    return not any(piece in left and piece not in wording for piece in pieces)
