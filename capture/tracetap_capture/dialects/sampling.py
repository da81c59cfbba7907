"""Reading a request's generation parameters, under every API's names for them, into the record's names."""

from collections.abc import Callable
from typing import Any, cast

from tracetap_capture.dialects.untrusted_json import (
    Object,
    boolean,
    first_of,
    integer,
    items,
    json_object,
    json_text,
    mapping,
    number,
    string,
)
from tracetap_record.record import Sampling

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_FORMATS = ("text", "json_object", "json_schema")


def _stop(value: Any) -> list[str] | None:
    return [item for item in items(value) if isinstance(item, str)] or None


# Each field of the record, how to read it, and its other names. If both are sent, the other name wins, as it
# does in engines.
_PLAIN: dict[str, tuple[Callable[[Any], Any], str]] = {
    "max_tokens": (integer, "n_predict num_predict max_new_tokens max_output_tokens max_completion_tokens"),
    "min_tokens": (integer, "min_new_tokens"),
    "temperature": (number, ""),
    "top_p": (number, ""),
    "top_k": (integer, ""),
    "min_p": (number, ""),
    "stop": (_stop, "stop_sequences"),
    "seed": (integer, "sampling_seed"),
    "n": (integer, "n_cmpl"),
    "frequency_penalty": (number, ""),
    "presence_penalty": (number, ""),
    "repetition_penalty": (number, "repeat_penalty"),
    "priority": (integer, ""),
    "ignore_eos": (boolean, ""),
    "parallel_tool_calls": (boolean, ""),
}
_BY_SENT_NAME = {
    sent: (name, read) for name, (read, others) in _PLAIN.items() for sent in (name, *others.split())
}
# Each kind of grammar, and its names in llama.cpp, SGLang and older vLLM.
_GRAMMARS = {
    "grammar": ("grammar", "ebnf", "guided_grammar"),
    "regex": ("regex", "guided_regex"),
    "choice": ("choice", "guided_choice"),
    "structural_tag": ("structural_tag",),
}


def read_sampling(body: Object) -> Sampling:
    found = {
        name: read(body[sent]) for sent, (name, read) in _BY_SENT_NAME.items() if body.get(sent) is not None
    }
    found = _tool_choice(body) | found | _reply_format(body) | _thinking(body)
    return cast(Sampling, {name: value for name, value in found.items() if value is not None})


def _tool_choice(body: Object) -> Object:
    if (sent := first_of(body, "tool_choice", "function_call")) is None:
        return {}
    fields = mapping(sent)
    kind = string(sent) or string(fields.get("type"))
    details = mapping(fields.get(kind or "")) or fields  # Chat nests them under the type's name.
    name = string(details.get("name"))
    if kind == "allowed_tools":
        kind = string(details.get("mode"))
    is_serial = boolean(fields.get("disable_parallel_tool_use"))
    return {
        "tool_choice": "required" if name or kind not in ("auto", "none", None) else kind,
        "tool_name": name,
        "parallel_tool_calls": None if is_serial is None else not is_serial,
    }


def _reply_format(body: Object) -> Object:
    sent = mapping(body.get("response_format"))
    details, kind = mapping(sent.get("json_schema")) or sent, sent.get("type")
    options = body | mapping(body.get("nvext")) | mapping(body.get("structured_outputs"))
    if kind == "structural_tag":
        options["structural_tag"] = sent
    schema = json_object(details.get("schema") or first_of(options, "json", "json_schema", "guided_json"))
    if schema:
        kind = "json_schema"
    elif options.get("json_object") is True:
        kind = "json_object"
    found = {
        "response_format": kind if kind in _FORMATS else None,
        "response_schema": schema or None,
        "response_strict": boolean(details.get("strict")),
    }
    for grammar_type, names in _GRAMMARS.items():
        if grammar := first_of(options, *names):
            return found | {"grammar": json_text(grammar), "grammar_type": grammar_type}
    return found


def _thinking(body: Object) -> Object:
    thinking, reasoning = mapping(body.get("thinking")), mapping(body.get("reasoning"))
    template = mapping(body.get("chat_template_kwargs"))
    switches = (
        thinking.get("type"),
        reasoning.get("enabled"),
        *(fields.get(name) for fields in (body, template) for name in ("enable_thinking", "thinking")),
    )
    words = ({True: "enabled", False: "disabled"}[one] if isinstance(one, bool) else one for one in switches)
    budgets = (
        thinking.get("budget_tokens"),
        reasoning.get("max_tokens"),
        first_of(body, "thinking_token_budget", "thinking_budget_tokens", "thinking_budget"),
        mapping(body.get("custom_params")).get("thinking_budget"),
    )
    effort = body.get("reasoning_effort") or reasoning.get("effort")
    return {
        "reasoning_effort": effort if effort in _EFFORTS else None,
        "thinking": next((word for word in words if word in ("enabled", "disabled", "adaptive")), None),
        "thinking_budget": next((integer(budget) for budget in budgets if budget is not None), None),
        "chat_template_kwargs": template or None,
    }
