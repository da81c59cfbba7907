"""Guessing from keywords what kind of work a request is. The result is a label, not a measurement."""

import re

from tracetap_record.fields import api_traits, choices, texts
from tracetap_record.record import Record

SCENARIOS = ("chat", "code", "summarization", "tool_call", "embedding")

# Only the start and the end of a long text are searched, since that is where the instruction is.
_EDGE_CHARS = 300
_LANGUAGES = r"(?:python|javascript|typescript|java|c\+\+|c#|rust|golang|sql|bash|php|kotlin)"
_SUMMARY_WORDS = ("summariz", "summaris", "summary", "tl;dr", "tldr", "key points", "总结", "摘要", "概括")
_SUMMARY_WORDS_RU = ("резюмир", "кратко перескаж", "краткое содержание", "краткое изложение", "суммариз")
_CODE_WORDS = ("```", "traceback (most", "stack trace", "refactor", "unit test", "fim_prefix", "#include <")
_CODE_WORDS_ZH_RU = ("代码", "函数", "脚本", "напиши код", "напиши функци", "скрипт")
_CODE = re.compile(
    rf"\b(?:(?:def|fn|func|function) \w+\(|class \w+[:(]|from [\w.]+ import |select [\w*, ]+ from \w+ where"
    rf"|(?:in|using) {_LANGUAGES}(?!\w)|{_LANGUAGES} (?:function|script|code|class|program|query)"
    r"|(?:write|implement|fix|debug) (?:a|the|this|my) (?:function|script|code|regex|bug)|coding assistant)"
)


def infer_scenario(record: Record) -> str | None:
    """None when the record holds no text to go by."""
    messages = record.get("messages") or []
    if not api_traits(record).generates:
        return "embedding"
    if record.get("tools") or any(turn.get("tool_calls") for turn in (*messages, *choices(record))):
        return "tool_call"
    # The opening sets a conversation's purpose, so its label stays the same from turn to turn.
    opening = []
    for message in messages:
        if message["role"] == "assistant":
            break
        opening += [text[:_EDGE_CHARS] + "\n" + text[-_EDGE_CHARS:] for text in texts(message)]
    if not opening:
        return None
    text = "\n".join(opening[:8]).lower()
    if any(word in text for word in _SUMMARY_WORDS + _SUMMARY_WORDS_RU):
        return "summarization"
    if any(word in text for word in _CODE_WORDS + _CODE_WORDS_ZH_RU) or _CODE.search(text):
        return "code"
    return "chat"
