"""Settings for which requests are kept, and how they are labelled."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from tracetap_capture.settings.section import Section


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


HeaderName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9_.-]+$")]
Label = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
Words = Annotated[list[Annotated[str, StringConstraints(min_length=1)]], BeforeValidator(_listed)]


class NoiseRule(Section):
    """A request is noise when it meets every condition that the rule has. A list means any of."""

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
    """Selection and labels"""

    secret: SecretStr | None = Field(
        None,
        description="Keys every hash and placeholder. By default one is made and kept in the state folder.",
    )
    tokenizer: str | None = Field(
        None,
        description="A model's name on Hugging Face, its folder, or its tokenizer.json. "
        "Prefix hashes then count tokens instead of bytes, and records get a recount.",
    )
    sample_rate: float = Field(1, ge=0, le=1, description="The share of conversations to keep.")
    noise_rules: list[NoiseRule] = Field([], description="Your own noise rules, beside the shipped ones.")
    noise_rules_off: Annotated[list[Label], BeforeValidator(_listed)] = Field(
        [], description="Shipped noise rules not to apply, by name."
    )
    scenarios: Annotated[list[Label], BeforeValidator(_listed)] = Field(
        [], description="Values of x-scenario to accept, beside the built-in ones."
    )
    session_header: HeaderName = Field("x-session-id", description="The header that names a conversation.")
    user_header: HeaderName | None = Field(
        None, description="A header that names the user; stored as a hash."
    )
    region_header: HeaderName | None = Field(None, description="A header that names the client's region.")
    region: Label | None = Field(None, description="The region of clients that name none.")
    opt_out_header: HeaderName = Field(
        "x-tracetap-opt-out", description="With the value `text`, no text is stored; with `record`, nothing."
    )
    opt_out_text_keys: Annotated[list[SecretStr], BeforeValidator(_listed)] = Field(
        [], description="API keys, or their `api_key_hash`, whose text is never stored."
    )
    opt_out_record_keys: Annotated[list[SecretStr], BeforeValidator(_listed)] = Field(
        [], description="API keys, or their `api_key_hash`, whose requests leave no record."
    )
