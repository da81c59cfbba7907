"""Settings for which requests are kept, and how they are labelled."""

from pydantic import Field, SecretStr

from tracetap_capture.settings.section import Section


class SelectionSettings(Section):
    """Selection and labels"""

    secret: SecretStr | None = Field(None, description="Keys every hash and placeholder.")
    tokenizer: str | None = Field(None, description="A model's name on Hugging Face, or a tokenizer.json.")
    sample_rate: float = Field(1, ge=0, le=1, description="The share of conversations to keep.")
