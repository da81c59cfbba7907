"""/v1/completions, /v1/embeddings and /v1/rerank. Each message of the record is one prompt of a batch."""

from tracetap_lab.replay.apis.chat import openai_parameters
from tracetap_lab.replay.apis.draft import Body, Draft, without_nulls
from tracetap_record import fields
from tracetap_record.record import Message


def write_completions(draft: Draft) -> Body:
    prompts, suffix = split_suffix(draft.messages)
    if any(message.get("name") in ("prefix", "context") for message in prompts):  # The parts of one prompt.
        prompts = [{"role": "user", "content": "".join(text for m in prompts for text in fields.texts(m))}]
    return without_nulls({"prompt": _one_or_batch(prompts), "suffix": suffix} | openai_parameters(draft))


def write_embeddings(draft: Draft) -> Body:
    body = {"model": draft.model, "input": _one_or_batch(draft.messages)}
    return without_nulls(body | draft.parameters("priority"))


def write_rerank(draft: Draft) -> Body:
    query, *documents = ("\n".join(fields.texts(message)) for message in draft.messages)
    return {"model": draft.model, "query": query, "documents": documents or [query]}


def split_suffix(messages: list[Message]) -> tuple[list[Message], str | None]:
    """A fill-in-the-middle request has the text after the gap as its last message."""
    if messages and messages[-1].get("name") == "suffix":
        return messages[:-1], "".join(fields.texts(messages[-1]))
    return messages, None


def _one_or_batch(messages: list[Message]) -> str | list[str]:
    texts = ["\n".join(fields.texts(message)) for message in messages]
    return texts[0] if len(texts) == 1 else texts
