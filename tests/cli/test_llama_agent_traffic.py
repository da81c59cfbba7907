"""Reasoning and agent traffic from a real llama.cpp, through a sidecar with default settings."""

import openai
import pytest

from tests.support.accounts import manifest_totals
from tests.support.exchanges import assistant, user
from tests.support.servers import LLAMA_MODEL, llama_server, sidecar

LONG_TOKENS, TURNS = 1500, 20


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_long_stream_and_a_conversation_of_many_turns_are_recorded_whole(tmp_path):
    def ask(messages, tokens):
        options = {"max_tokens": tokens, "stream": True, "temperature": 0, "extra_body": {"ignore_eos": True}}
        events = client.chat.completions.create(model=LLAMA_MODEL, messages=messages, **options)
        return "".join(event.choices[0].delta.content or "" for event in events)

    with llama_server(tmp_path, slots=1) as engine, sidecar(tmp_path, engine) as tap:
        client = openai.OpenAI(base_url=f"{tap.url}/v1", api_key="a-test-key", max_retries=0)
        story, history = ask([user("explain how rain forms.")], LONG_TOKENS), []
        for turn in range(TURNS):
            history.append(user(f"what is {turn} plus {turn}?"))
            history.append(assistant(ask(history, 8)))
        long, *turns = tap.stop()

    assert manifest_totals(tap.out) == {"seen": TURNS + 1, "written": TURNS + 1}
    assert (long["completion"]["usage"]["completion_tokens"], long["flags"]) == (LONG_TOKENS, [])
    assert long["completion"]["content"].split()[-30:] == story.split()[-30:]
    assert [len(record["messages"]) for record in turns] == list(range(1, 2 * TURNS, 2))
    assert len({record["session_id"] for record in turns}) == 1
    assert all(record["completion"]["usage"]["cached_tokens"] for record in turns[1:])
