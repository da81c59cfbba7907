"""Hypothesis strategies for request bodies in each API."""

import json
from itertools import chain

from hypothesis import strategies as st

texts = st.sampled_from(["name a river", "  two\nlines ", "¿qué? 河", '{"a": 1}'])
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "look_up", "description": "Finds a city.", "parameters": SCHEMA}
ARGUMENTS = {"city": "Oslo"}
efforts = st.sampled_from(["low", "high"])


def _object(required, **optional):
    def strategies(fields):
        return {k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in fields.items()}

    return st.fixed_dictionaries(strategies(required), optional=strategies(optional))


def _one_of(*values):
    return st.sampled_from(values)


def _history(first, exchange):
    return st.tuples(first, st.lists(exchange, max_size=2)).map(lambda t: [t[0], *chain(*t[1])])


def _parts(kind):
    return st.one_of(texts, st.lists(_object({"type": kind, "text": texts}), min_size=2, max_size=2))


_common = {"temperature": _one_of(0, 0.7), "top_p": 0.9, "stream": st.booleans()}
_openai = _common | {
    "max_tokens": st.integers(1, 999),
    "stop": _one_of("END", ["a", "b"]),
    "seed": 7,
    "n": 2,
    "top_k": 40,
    "repetition_penalty": 1.1,
    "ignore_eos": True,
    "priority": 3,
    "response_format": _one_of(
        {"type": "json_object"},
        {"type": "json_schema", "json_schema": {"name": "c", "schema": SCHEMA, "strict": True}},
    ),
    "structured_outputs": _one_of({"regex": "a+"}, {"choice": ["yes", "no"]}, {"grammar": 'root ::= "a"'}),
}

_chat_user = _object({"role": "user", "content": _parts("text")}, name="asker")
_chat_call = _one_of(
    {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": json.dumps(ARGUMENTS)}},
    {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": '{"cut'}},
    {"id": "c1", "type": "custom", "custom": {"name": "patch", "input": "+one"}},
)
_chat_exchange = st.one_of(
    st.tuples(_object({"role": "assistant", "content": texts}, reasoning_content=texts), _chat_user),
    st.tuples(
        _object({"role": "assistant", "content": None, "tool_calls": st.tuples(_chat_call)}, reasoning=texts),
        _object({"role": "tool", "tool_call_id": "c1", "content": texts}),
    ),
)
_chat = _object(
    {
        "model": "m",
        "messages": _history(
            _chat_user | _object({"role": _one_of("system", "developer"), "content": texts}), _chat_exchange
        ),
    },
    tools=[
        {"type": "function", "function": FUNCTION | {"strict": True}},
        {"type": "custom", "custom": {"name": "patch"}},
    ],
    tool_choice=_one_of("auto", "none", "required", {"type": "function", "function": {"name": "look_up"}}),
    parallel_tool_calls=st.booleans(),
    reasoning_effort=efforts,
    chat_template_kwargs=_one_of({"enable_thinking": False}, {"style": "terse"}),
    thinking_token_budget=64,
    **_openai,
)
_prompts = texts | st.lists(texts, min_size=2, max_size=3)
_completions = _object({"model": "m", "prompt": _prompts}, suffix=texts, **_openai)

_input_message = _object({"role": _one_of("user", "developer"), "content": _parts("input_text")})
_reasoning = _object(
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]}
)
_responses_exchange = st.one_of(
    st.tuples(_reasoning, _object({"role": "assistant", "content": texts}), _input_message),
    *(
        st.tuples(
            st.just({"type": kind, "call_id": "c1", **call}),
            _object({"type": f"{kind}_output", "call_id": "c1", "output": output}),
        )
        for kind, call, output in [
            (
                "function_call",
                {"name": "look_up", "namespace": "maps", "arguments": json.dumps(ARGUMENTS)},
                texts,
            ),
            ("custom_tool_call", {"name": "patch", "input": "+one"}, texts),
            ("shell_call", {"action": {"commands": ["ls"]}}, [{"stdout": "a.txt", "stderr": ""}]),
            ("apply_patch_call", {"operation": {"type": "delete_file", "path": "a"}}, texts),
        ]
    ),
)
_responses_tools = [
    {"type": "function", **FUNCTION, "strict": False},
    {
        "type": "namespace",
        "name": "maps",
        "description": "Maps",
        "tools": [{"type": "function", **FUNCTION}, {"type": "custom", "name": "draw"}],
    },
    {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"},
    },
    {"type": "web_search"},
]
_responses = _object(
    {"model": "m", "input": texts | _history(_input_message, _responses_exchange)},
    instructions=texts,
    tools=_responses_tools,
    tool_choice=_one_of("auto", "required", {"type": "function", "name": "look_up"}),
    text={"format": {"type": "json_schema", "name": "c", "schema": SCHEMA}},
    reasoning=_object({"effort": efforts}),
    max_output_tokens=st.integers(16, 999),
    parallel_tool_calls=st.booleans(),
    **_common,
)

_messages_user = _object({"role": "user", "content": _parts("text")})
_use = {"type": "tool_use", "id": "c1", "name": "look_up", "input": ARGUMENTS}
_result = _object({"type": "tool_result", "tool_use_id": "c1", "content": _parts("text")})
_text_block = _object({"type": "text", "text": texts})
_messages_exchange = st.one_of(
    st.tuples(_object({"role": "assistant", "content": texts}), _messages_user),
    st.tuples(
        _object(
            {
                "role": "assistant",
                "content": st.tuples(
                    _object({"type": "thinking", "thinking": texts}) | _text_block, st.just(_use)
                ),
            }
        ),
        _object({"role": "user", "content": st.tuples(_result) | st.tuples(_result, _text_block)}),
    ),
)
_messages = _object(
    {
        "model": "m",
        "max_tokens": st.integers(1, 999),
        "messages": _history(_messages_user, _messages_exchange),
    },
    system=_parts("text"),
    tools=[{"name": "look_up", "input_schema": SCHEMA}, {"type": "bash_20250124", "name": "bash"}],
    tool_choice=_one_of(
        {"type": "any"},
        {"type": "tool", "name": "look_up"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ),
    thinking=_one_of({"type": "enabled", "budget_tokens": 32}, {"type": "disabled"}),
    output_config=_object({}, effort=efforts, format={"type": "json_schema", "schema": SCHEMA}),
    stop_sequences=["END"],
    top_k=40,
    **_common,
)

_ollama = {
    "stream": st.booleans(),
    "options": _object({}, num_predict=_one_of(-1, 50), temperature=0, repeat_penalty=1.1, stop=["END"]),
    "format": _one_of("json", SCHEMA),
    "think": _one_of(True, False, "high"),
}
_ollama_exchange = st.tuples(
    _object(
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"function": {"name": "look_up", "arguments": ARGUMENTS}}],
        },
        thinking=texts,
    ),
    _object({"role": "tool", "tool_name": "look_up", "content": texts}),
)
_ollama_chat = _object(
    {"model": "m", "messages": _history(_object({"role": "user", "content": texts}), _ollama_exchange)},
    tools=[{"type": "function", "function": FUNCTION}],
    **_ollama,
)

BODIES = {
    "/v1/chat/completions": _chat,
    "/v1/completions": _completions,
    "/v1/embeddings": _object({"model": "m", "input": _prompts}),
    "/v1/rerank": _object(
        {"model": "m", "query": texts, "documents": st.lists(texts, min_size=1, max_size=3)}
    ),
    "/v1/responses": _responses,
    "/v1/messages": _messages,
    "/api/chat": _ollama_chat,
    "/api/generate": _object({"model": "m", "prompt": texts}, system=texts, suffix=texts, **_ollama),
}
