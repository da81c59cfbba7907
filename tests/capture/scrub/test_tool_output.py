"""What agents' tools print: encodings that hide a value, login names, ids and code."""

import ast
import base64
import json
import quopri
import random
import re
import textwrap
import uuid
from urllib.parse import quote_plus

import pytest

from tests.support.records import make_record
from tests.support.scrubbing import kinds_only, new_scrubber

SCRUBBER = new_scrubber()
KEY, CARD = "ghp_" + "Kq7Lp2Vx9Kd4Rm8Tn3Wb6Yc1Zs5Hf0Gj8Ae2", "4539 1488 0343 6467"
VALUES = [KEY, CARD, "DE89 3704 0044 0532 0130 00", "zofia_plant@example.com"]
ENV_FILE = f"DEBUG=1\nLOG_LEVEL=info\nREGION=eu-west-1\nDB_PASSWORD=quietharbor83\nTOKEN={KEY}\n".encode()


def conversation(*contents, **fields):
    record = make_record(messages=[{"role": "user", "content": content} for content in contents], **fields)
    SCRUBBER.record(record)
    return record


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("escape", ["\x1b", r"\e", r"\033", r"\x1b", r"\u001b", "^["])
def test_colour_codes_hide_nothing_and_stay(value, escape):
    placeholder = SCRUBBER.text(value)
    assert SCRUBBER.text(f"{escape}[32m{value}{escape}[0m") == f"{escape}[32m{placeholder}{escape}[0m"
    assert SCRUBBER.text(f"{value[:7]}{escape}[01;31m{escape}[K{value[7:]}") == placeholder


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("_", r"\_").replace(".", r"\."),
        quote_plus,
        lambda text: quopri.encodestring(f"{'wörds ' * 5}{text}".encode()).decode(),
        lambda text: f"{text[:20]}=\r\n{text[20:]}",
    ],
    ids=["Markdown", "form", "quoted-printable", "soft line break"],
)
def test_an_encoded_value_gets_its_usual_placeholder(value, encode):
    scrubbed = SCRUBBER.text(encode(f"please use {value} now"))
    assert kinds_only(SCRUBBER.text(value)) in kinds_only(scrubbed)
    assert value[-4:] not in kinds_only(scrubbed)


def test_grep_colours_the_cue():
    line = "\x1b[35m\x1b[K.env\x1b[m\x1b[K:DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=quietharbor83\n"
    assert kinds_only(SCRUBBER.text(line)) == line.replace("quietharbor83", "<PASSWORD>")
    assert "quietharbor" not in json.loads(SCRUBBER.text(json.dumps({"stdout": line})))["stdout"]


@pytest.mark.parametrize("width", [60, 64, 76, 1000])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n    ", r"\n"])
def test_base64_of_a_secret_goes_at_any_width(width, line_break):
    lines = line_break.join(textwrap.wrap(base64.b64encode(ENV_FILE).decode(), width))
    assert kinds_only(SCRUBBER.text(f"$ base64 .env\n{lines}\n$ ls")) == "$ base64 .env\n<DATA>\n$ ls"


@pytest.mark.parametrize("margin", ["     {}\t", "{}→", "+", "-", "> "])
def test_base64_of_a_secret_goes_from_a_numbered_file_or_a_diff(margin):
    lines = textwrap.wrap(base64.b64encode(ENV_FILE).decode(), 60)
    text = "".join(f"{margin.format(number)}{line}\n" for number, line in enumerate(lines, 1))
    assert kinds_only(SCRUBBER.text(text)) == f"{margin.format(1)}<DATA>\n"


def test_harmless_base64_stays():
    certificate = base64.encodebytes(random.Random(0).randbytes(900)).decode()
    for text in ("SGVsbG8sIHdvcmxkLCBhZ2Fpbg==", f"-----BEGIN CERTIFICATE-----\n{certificate}-----END"):
        assert SCRUBBER.text(text) == text


@pytest.mark.parametrize("text", [f"use {KEY} now", f"use {CARD} now", "password: quietharbor83 now"])
def test_a_value_split_over_two_parts_goes_wherever_the_cut_is(text):
    expected = kinds_only(SCRUBBER.text(text))
    placeholder = expected[expected.index("<") : expected.index(">") + 1]
    for cut in range(len(text) + 1):
        record = conversation([{"type": "text", "text": piece} for piece in (text[:cut], text[cut:])])
        joined = "".join(kinds_only(part["text"]) for part in record["messages"][0]["content"])
        assert joined.replace(2 * placeholder, placeholder) == expected


@pytest.mark.parametrize("login", ["ovesk", "nadia.r", "tom"])
@pytest.mark.parametrize(
    "text",
    [
        "/home/{}/src/app/main.py",
        "cwd: /Users/{}",
        r"C:\Users\{}\repos",
        r'{{"path": "C:\\Users\\{}\\.config"}}',
        "/mnt/c/Users/{}/src",
        "file:///home/{}/a.txt",
        "HOME=/root\nUSER={}\nSHELL=/bin/sh",
        "-rw-r--r--@ 1 {0}  staff  12 Jan  5 a.txt\ndrwxr-xr-x 2 {0} {0} 4096 Jan  5 src",
        "uid=1000({0}) gid=1000({0})",
        "{}@laptop:~/src$ make",
        "origin\tgit@github.com:{}/app.git (fetch)",
        "origin\thttps://github.com/{}/app.git (push)",
    ],
)
def test_a_login_name_goes(text, login):
    assert kinds_only(SCRUBBER.text(text.format(login))) == text.format("<USER>")


def test_a_project_folder_names_a_login_but_an_option_does_not():
    assert kinds_only(SCRUBBER.text("sessions/--home-ovesk-app--")) == "sessions/--home-<USER>-app--"
    assert SCRUBBER.text("useradd --home-dir /srv") == "useradd --home-dir /srv"


def test_a_login_name_is_followed_to_where_nothing_marks_it():
    tool = {"type": "function", "function": {"name": "shell", "description": "Runs as ovesk"}}
    later = "ovesk  4121  0.0 python\nhttps://github.com/Ovesk/app on ovesks-MacBook"
    record = conversation("~/.claude/projects/-Users-ovesk-src-app/memory", later, tools=[tool])
    assert "ovesk" not in json.dumps(record).lower()
    assert len(set(re.findall("<USER_.{8}>", json.dumps(record)))) == 1


def test_a_login_that_is_a_word_goes_only_from_paths():
    record = conversation("/home/mark/src", "@pytest.mark.slow\nmark = 1  # see /srv/mark/data")
    assert (
        kinds_only(record["messages"][1]["content"]) == "@pytest.mark.slow\nmark = 1  # see /srv/<USER>/data"
    )


def test_uuids_and_tool_call_ids_stay():
    rng = random.Random(1)
    ids = [str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(20_000)]
    ids += ["45391488-0343-6467-8123-415555012345", "chatcmpl-tool-4539148803436467", "call_13800138000"]
    assert [text for text in ids if SCRUBBER.text(text) != text] == []


def test_code_still_parses():
    code = textwrap.dedent(
        """
        # Written by Martin Stone
        from shop import Martin
        class Stone(Martin):
            phone = 4155550123
            cards = {"card": 4539148803436467}
            def call(self, martin: Martin, stone=None) -> Stone:
                return dial(phone=4155550123, by=[Martin, martin, Stone], name="Martin Stone")
        """
    )
    scrubbed = SCRUBBER.text(code)
    ast.parse(scrubbed)
    assert not re.search("4155550123|4539|Martin Stone", scrubbed)


@pytest.mark.parametrize(
    "line",
    [
        "# Written by {} Okonkwo",
        '"owner": "{}",',
        "owner: {}",
        '"text": "{} says hello"',
        "# ask {} first",
        "- {} Rao",
    ],
)
def test_a_name_among_code_goes(line):
    text = "\n    x = Queue(None)" * 20 + f"\n    {line.format('Marta')}" + "\n    # Return the Node" * 20
    assert SCRUBBER.text(text).count("<NAME_") == 1
    assert "Marta" not in SCRUBBER.text(text)
