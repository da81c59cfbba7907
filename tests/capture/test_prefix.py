import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from tests.support.exchanges import KEYS, answer, assistant, build, builder, exchange, user
from tracetap_capture.prefix import PrefixHasher
from tracetap_capture.tokenizer import load_tokenizer
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys

TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'other' %}{{ raise_exception('no') }}{% endif %}"
    "<s>{{ m.role }} {{ m.content | trim }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant {% endif %}"
)
WORDS = [f"w{number}" for number in range(500)]


def prose(seed, words=300):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model's folder, whose tokenizer makes one token of each word."""
    vocabulary = {word: id for id, word in enumerate(["<s>", "</s>", "?", "user", "assistant", *WORDS])}
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[token], "content": token, **plain} for token in ("<s>", "</s>")],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
    }
    path = tmp_path_factory.mktemp("words")
    (path / "tokenizer.json").write_text(json.dumps(definition))
    (path / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    return path


def hashed(hasher, *messages, reply="", salt=None, model="m"):
    record = {"model": model, "messages": list(messages), "completion": {"content": reply}}
    hasher.annotate(record, salt)
    return record["prefix"]


@pytest.mark.parametrize("unit", ["byte", "token"])
@settings(max_examples=25)
@given(st.integers(0, 400), st.integers(0, 400))
def test_a_turn_and_its_reply_are_a_prefix_of_the_next_turn(folder, unit, asked, answered):
    hasher = PrefixHasher(KEYS, load_tokenizer(str(folder)) if unit == "token" else None)
    first = hashed(hasher, user(prose(1, asked)), reply=prose(2, answered))
    second = hashed(hasher, user(prose(1, asked)), assistant(prose(2, answered)), user(prose(3)))
    chain = first["hashes"] + first["reply_hashes"]
    assert second["hashes"][: len(chain)] == chain
    assert (first["unit"], len(first["hashes"])) == (unit, first["length"] // first["block_size"])


def test_hashes_depend_on_the_key_the_model_the_salt_and_all_that_precedes():
    ours, text = PrefixHasher(KEYS), user(prose(1))
    variants = [
        hashed(ours, text),
        hashed(PrefixHasher(Keys("another")), text),
        hashed(ours, text, model="other"),
        hashed(ours, text, salt="pepper"),
        hashed(ours, user("X" + prose(1)[1:])),
    ]
    hashes = [block for prefix in variants for block in prefix["hashes"]]
    assert len(hashes) == len(set(hashes)) == 5 * len(variants[0]["hashes"]) > 5
    assert variants[0] == hashed(PrefixHasher(KEYS), text)
    assert variants[0]["scheme"] != variants[1]["scheme"]


@pytest.mark.parametrize(
    "body",
    [prose(1, 3000), "".join(random.Random(1).choices("前缀缓存复用相同开头的计算结果，。", k=4000))],
    ids=["words", "chinese"],
)
def test_chunks_find_shared_text_behind_different_openings(body):
    one, other = (
        hashed(PrefixHasher(KEYS), user(opening + body)) for opening in ("Hi. ", "It is 09:41 now. ")
    )
    assert not set(one["hashes"]) & set(other["hashes"])
    assert len(set(one["chunks"]) & set(other["chunks"])) >= 0.8 * len(one["chunks"]) > 10


def test_hashes_are_of_the_unscrubbed_text_and_survive_without_any():
    def prefix(address, **settings):
        return build(exchange({"messages": [user(f"{address} {prose(1)}")]}), builder(**settings))["prefix"]

    assert prefix("ann@example.com") == prefix("ann@example.com", content="none") != prefix("bob@example.com")


def test_pieces_encode_as_the_whole_does(folder):
    messages = [user(prose(1, 70)), assistant(" w1 </s> w2 "), user("w3")]
    whole = "".join(f"<s>{m['role']} {m['content'].strip()}</s>" for m in messages) + "<s>assistant "
    encoded = load_tokenizer(str(folder)).encode_record({"messages": messages})
    assert (
        list(encoded.prompt)
        == Tokenizer.from_file(str(folder / "tokenizer.json")).compile().encode(whole).ids
    )
    assert encoded.message_ends == [73, 79, 85]


def test_the_recount_is_null_where_it_would_be_a_guess(folder):
    ours = builder(tokenizer=str(folder / "tokenizer.json"))

    def record(message):
        return build(exchange({"messages": [message]}, answer("w1 w2")), ours)

    assert record(user("w1 w2 w3"))["recount"] == {
        "tokenizer": folder.name,
        "prompt_tokens": 8,
        "completion_tokens": 2,
    }
    assert (
        record(user([{"type": "image_url", "image_url": {"url": "x"}}]))["recount"]["prompt_tokens"] is None
    )
    refused = record({"role": "narrator", "content": "w1"})
    assert (refused["recount"]["prompt_tokens"], refused["prefix"]["unit"]) == (None, "byte")


def test_a_bad_tokenizer_is_named(tmp_path):
    (tmp_path / "broken.json").write_text("{")
    for name in ("broken.json", "absent.json"):
        with pytest.raises(TracetapError, match=name):
            load_tokenizer(str(tmp_path / name))


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2500)), max_size=6))
def test_hashes_do_not_depend_on_what_was_hashed_before(turns):
    ours, history = PrefixHasher(KEYS), []
    for kept, words in turns:
        history = [*history[:kept], user(prose(words, words))]
        assert hashed(ours, *history, reply=prose(1)) == hashed(PrefixHasher(KEYS), *history, reply=prose(1))


def test_the_billing_line_is_hashed_only_for_an_engine_that_keeps_it():
    def hashes(nonce, as_parts, **options):
        texts = [f"x-anthropic-billing-header: cch={nonce};", prose(1)]
        content = [{"type": "text", "text": text} for text in texts] if as_parts else "\n".join(texts)
        record = {"messages": [{"role": "system", "content": content}, user("Go")]}
        PrefixHasher(KEYS).annotate(record, **options)
        assert record["messages"][0]["content"] == content
        return record["prefix"]["hashes"]

    assert hashes("1a2b3", True) == hashes("9f8e7", True) == hashes("00000", False) != []
    assert not set(hashes("1", True, keep_billing_line=True)) & set(hashes("2", True, keep_billing_line=True))


def test_prompts_of_token_ids_share_their_prefix():
    one, other = (
        build(exchange({"prompt": [*range(128), *[last] * 70]}, path="/v1/completions"))["prefix"]
        for last in (1, 2)
    )
    assert (one["unit"], one["length"], len(one["hashes"])) == ("token", 198, 3)
    assert [a == b for a, b in zip(one["hashes"], other["hashes"], strict=True)] == [True, True, False]
