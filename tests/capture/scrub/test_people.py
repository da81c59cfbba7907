"""One person keeps one placeholder through a conversation, and two people never share one."""

import pytest

from tests.support.records import make_record
from tests.support.scrubbing import new_scrubber
from tracetap_record.transcript import PLACEHOLDER


def people_in(*turns):
    """For each turn, its placeholders as numbers, in order of first appearance."""
    new_scrubber().record(record := make_record(messages=[{"role": "user", "content": t} for t in turns]))
    numbers = {}
    found = (PLACEHOLDER.finditer(message["content"]) for message in record["messages"])
    return [[numbers.setdefault(name[0], len(numbers)) for name in names] for names in found]


@pytest.mark.parametrize(
    "turns",
    [
        ("I'm Tobias Lindqvist.", "Hello Tobias!", "Mr Lindqvist called.", "LINDQVIST is on the ticket"),
        ("Ask Marta.", "Marta Okonkwo agreed.", "So Okonkwo it is.", "thanks marta"),
        ("Это Светлана Игнатьева.", "Передайте Светлане Игнатьевой привет.", "Спроси у Светланы."),
        ("我叫陈思远。", "陈先生您好", "思远已经到了"),
        ("高橋健太と申します。", "高橋さん、こんにちは。"),
        ("佐々木遥が欠席します。", "佐々木さん、こんにちは。"),
        ("मेरा नाम अंकित त्रिपाठी है।", "अंकित जी, नमस्ते।"),
    ],
)
def test_every_form_of_a_name_gets_one_placeholder(turns):
    assert people_in(*turns) == [[0]] * len(turns)


def test_people_who_share_a_word_stay_apart():
    turns = ("Anna Schmidt met Anna Weber and Tom Weber.", "Anna Weber wrote to Schmidt, and Tom replied.")
    assert people_in(*turns) == [[0, 1, 2], [1, 0, 2]]


def test_a_long_list_of_names_does_not_crowd_out_a_password():
    surnames = (f"Mc{a}{b}{c}son" for a in "ABCDEFGHIJ" for b in "aeiouklmnr" for c in "bdgklmnprst")
    turns = ("\n".join(f"Anna {name}" for name in surnames), "password: zima2019", "zima2019 is weak")
    _, told, repeated = people_in(*turns)
    assert told == repeated != []
