"""Settings for which requests are recorded, and for the headers that describe them."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from tracetap_capture.settings.section import Section

_NOT_A_KEY = re.compile(r"(?i)bearer|basic|token|authorization:?|(?:x-(?:goog-)?)?api-key:?|-")
_STAND_IN = re.compile(r"\.\.\.|…|\*\*\*|\A\$[{(]|\A\$[A-Z_]+\Z|\A<.*>\Z")
_HASH = re.compile(r"[0-9A-Fa-f]{16}")


def _api_keys(entries: Any) -> Any:
    """The keys as requests carry them. An entry may be pasted with its scheme, or hold several keys."""
    if not isinstance(entries, list):
        return entries
    keys: list[str] = []
    for number, entry in enumerate(entries, 1):
        text = entry.get_secret_value() if isinstance(entry, SecretStr) else entry
        if not isinstance(text, str):
            raise ValueError(f"entry {number} is not text. Put it in quotes")
        words = re.findall(r"""[^\s,;"'`“”‘’\[\]\u200b\ufeff]+""", re.sub(r"(?m)(?:^|\s)#\s.*", "", text))
        if not (found := [word for word in words if not _NOT_A_KEY.fullmatch(word)]):
            raise ValueError(f"entry {number} holds no key")
        if any(map(_STAND_IN.search, found)):
            raise ValueError(f"entry {number} is a masked key or a variable's name. Give the key or its hash")
        keys += found + [key.lower() for key in found if _HASH.fullmatch(key)]
        keys += text.split()[-1:] if len(found) > 1 else []  # The key itself may have a comma in it.
    return list(dict.fromkeys(keys))


HeaderName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9_.-]+$")]
Label = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Words = list[Annotated[str, StringConstraints(min_length=1)]]


class NoiseRule(Section):
    """A request is noise if it meets all of the rule's conditions. A list matches by any of its entries."""

    name: Label
    user_agent: Words = Field([])  # contained in User-Agent, in any letter case
    path: Words = Field([])  # a glob
    header: Words = Field([])  # `name`, or `name: value`
    text: Words = Field([])  # the whole of the only user message, in any letter case
    max_tokens: int | None = None  # the request asks for this many at most

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.user_agent or self.path or self.header or self.text):
            raise ValueError(f"the noise rule '{self.name}' needs one of user_agent, path, header and text")
        return self


class SelectionSettings(Section):
    """Selection"""

    secret: SecretStr | None = Field(
        None,
        description="The secret from which all hashes and placeholders are made.",
    )
    tokenizer: str | None = Field(
        None,
        description="Count prompts in tokens with this Hugging Face model, folder or tokenizer.json.",
    )
    sample_rate: float = Field(1, ge=0, le=1, description="The share of conversations to record.")
    noise_rules: list[NoiseRule] = Field([], description="More rules that recognise probes.")
    noise_rules_off: list[Label] = Field([], description="Built-in noise rules to turn off.")
    scenarios: list[Label] = Field([], description="More values to accept in x-scenario.")
    session_header: HeaderName = Field("x-session-id", description="Header with the conversation's id.")
    user_header: HeaderName | None = Field(None, description="Header with the user's id, stored hashed.")
    region_header: HeaderName | None = Field(None, description="Header with the client's region.")
    region: Label | None = Field(None, description="Region for clients that send none.")
    opt_out_header: HeaderName = Field(
        "x-tracetap-opt-out", description="Header by which clients opt out of `text` or the `record`."
    )
    opt_out_text_keys: Annotated[list[SecretStr], BeforeValidator(_api_keys)] = Field(
        [], description="API keys, or their hashes, whose text is never stored."
    )
    opt_out_record_keys: Annotated[list[SecretStr], BeforeValidator(_api_keys)] = Field(
        [], description="API keys, or their hashes, that get no records."
    )
