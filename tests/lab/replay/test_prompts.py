import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import make_record
from tests.support.target import chat, fake_target, play
from tests.support.tools import shared
from tracetap_lab.replay.orders import Frames, RawReply, frame
from tracetap_lab.replay.requests import as_requests
from tracetap_lab.replay.selection import ContextScaler
from tracetap_lab.replay.words import WORDS, PromptGenerator, spell
from tracetap_store.data import read


def hashed(order, blocks, tail=0, unit="token", size=16, prompt=None, **fields):
    """A record without text whose blocks are named by letters."""
    hashes = [blocks[: i + 1].encode().hex().rjust(16, "0") for i in range(len(blocks))]
    length = size * len(blocks) + tail
    prefix = {"scheme": "t", "unit": unit, "block_size": size, "hashes": hashes, "length": length}
    return make_record(order, order / 100, prompt or length, prefix=prefix, **fields)


def prompts(records, scaler=None, seed="0"):
    scaler = scaler or ContextScaler()
    generator = PromptGenerator(seed, scaler)
    return [generator.words(request, scaler.lengths(request)[0], 0) for request in as_requests(records)]


def common(one, two):
    pairs = enumerate(zip(one, two, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(two)))


@given(
    st.lists(st.tuples(st.text("ab", max_size=6), st.integers(1, 15)), min_size=2, max_size=6), st.booleans()
)
def test_prompts_have_the_recorded_length_and_share_what_the_hashes_share(shapes, is_scaled):
    records = [hashed(i, blocks, tail) for i, (blocks, tail) in enumerate(shapes)]
    scaler = ContextScaler(80, 140) if is_scaled else ContextScaler()
    made = prompts(records, scaler)
    for i, (blocks, tail) in enumerate(shapes):
        assert len(made[i]) == scaler(16 * len(blocks) + tail)
        for j in range(i):
            shared_tokens = scaler(16 * common(blocks, shapes[j][0]))
            assert shared_tokens <= common(made[i], made[j]) <= shared_tokens + 2  # words agree by chance
    assert made == prompts(records, scaler)


@given(st.integers(64, 5000), st.integers(1, 200_000), st.integers(1, 9000), st.integers(0, 99_999))
def test_a_squeezed_request_fits(context, prompt, output, longer):
    request = next(as_requests([make_record(prompt=prompt, output=output)]))
    lengths = ContextScaler(context, prompt + output + longer).lengths(request)
    assert min(lengths) >= 1
    assert sum(lengths) <= context


def test_blocks_of_bytes_stay_shared_when_tokens_per_byte_differ():
    first, second = prompts([hashed(0, "abc", 9, "byte", 256, 170), hashed(1, "abd", 9, "byte", 256, 400)])
    assert (len(first), len(second)) == (170, 400)
    assert 112 <= common(first, second) <= 114


@pytest.mark.parametrize(("cached", "expected"), [(150, 150), (90, 90), (3, 128)])
def test_the_engines_count_tells_where_sharing_ended_unless_it_was_an_eviction(cached, expected):
    records = [
        hashed(0, "abc", 0, "byte", 256, 192, cached=0),
        hashed(1, "abd", 0, "byte", 256, 192, cached=cached),
    ]
    assert expected <= common(*prompts(records)) <= expected + 2


def test_words_are_spelled_one_for_each_byte():
    assert spell(bytes(range(256))).split() == 2 * WORDS.decode().split()
    assert prompts([hashed(0, "ab")], seed="1") != prompts([hashed(0, "ab")], seed="2")


def test_a_turn_without_text_continues_its_prompt_and_the_live_reply(tmp_path):
    def turn(order, prompt, roles):
        messages = [{"role": role, "content": None, "size": 9} for role in roles]
        return make_record(order, order / 100, prompt, 5, messages=messages, session_id="s")

    records = [turn(0, 30, ["user"]), turn(1, 60, ["user", "assistant", "user"])]
    with fake_target(owner="vllm") as target:
        played = play(tmp_path, records, target)
    first, second = target.asked
    assert second.texts[:2] == [first.texts[0], "live0 live0 live0 live0 live0"]
    assert [len(first.words), len(second.words)] == [30, 60]
    assert all(
        r["flags"] == ["generated_prompt"] and not r["messages"][0].get("content") for r in played.records
    )


def test_other_routes_and_media(tmp_path):
    picture = [{"type": "text", "text": "what is this"}, {"type": "image", "size": 9, "hash": "ab"}]
    records = [chat(0, "once upon", endpoint="/v1/completions"), chat(1, "x", endpoint="/v1/messages")]
    records[1]["messages"][0]["content"] = picture
    with fake_target() as target:
        played = play(tmp_path, [*records, make_record(2, 0.02, 7)], target, completions=True)
    assert [r["endpoint"] for r in played.records] == [
        "/v1/completions",
        "/v1/chat/completions",
        "/v1/completions",
    ]
    assert sorted(len(asked.words) for asked in target.asked) == [2, 6, 7]
    assert "1 request lost audio, files, or images" in played.notes["media"]


def test_mooncake_prompts_follow_its_hashes_and_its_turns_are_found():
    records = [
        r for r, _ in zip(read(shared("data/mooncake_conversation.jsonl.zst")), range(1500), strict=False)
    ]
    latest, turns = {}, 0
    for request, words in zip(as_requests(records), prompts(records), strict=True):
        assert len(words) == request.prompt_tokens
        if earlier := latest.get(request.session):
            turns += 1
            blocks = common(earlier[0].hashes, request.hashes)
            assert blocks >= 2
            assert 0 <= common(earlier[1], words) - min(512 * blocks, len(earlier[1])) <= 2
        if request.session:
            latest[request.session] = request, words
    assert turns > 200


@given(st.integers(0, 900))
def test_frames_do_not_depend_on_cuts(cut):
    wire, frames = b"".join(frame(RawReply(number, 0.0)) for number in range(3)), Frames()
    assert [r.number for r in frames.feed(wire[:cut]) + frames.feed(wire[cut:])] == [0, 1, 2]


def test_a_batch_of_embeddings_without_text_keeps_its_inputs_and_its_tokens(tmp_path):
    inputs = [{"role": "user", "size": 40}] * 3
    usage = {"usage": {"prompt_tokens": 30}}
    record = make_record(endpoint="/v1/embeddings", messages=inputs, completion=usage)
    with fake_target() as target:
        played = play(tmp_path, [record], target)
    assert [len(text.split()) for text in target.asked[-1].body["input"]] == [10, 10, 10]
    assert "estimated" not in played.notes
