"""The request bodies that the simulated engine accepts. Fields that it does not know are ignored."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

MAX_SEQUENCES = 2048  # For one request: its prompts times `n`.

type Prompts = str | list[str] | list[int] | list[list[int]]


class ApiError(Exception):
    """Becomes an error reply in vLLM's shape."""

    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        kind = "NotFoundError" if status == 404 else "BadRequestError"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}


class Function(BaseModel):
    name: str = ""
    description: str | None = None
    parameters: dict[str, Any] | None = None
    arguments: str | None = None


class Tool(BaseModel):
    """A tool's definition, a call of one, or the choice of one."""

    function: Function = Function()


class ContentPart(BaseModel):
    type: str = "text"
    text: str | None = None


class ChatMessage(BaseModel):
    role: str
    content: str | list[ContentPart] | None = None
    tool_calls: list[Tool] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text or f"<{part.type}>" for part in self.content)
        return self.content or ""


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class RequestBody(BaseModel):
    model: str | None = None
    priority: int = Field(0, ge=-(2**63), lt=2**63)
    cache_salt: str | None = None


class Generation(RequestBody):
    max_tokens: int | None = Field(None, ge=1)
    min_tokens: int = Field(0, ge=0)
    ignore_eos: bool = False
    n: int | None = Field(None, ge=1, le=MAX_SEQUENCES)
    seed: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @model_validator(mode="after")
    def _options_need_a_stream(self) -> Self:
        if self.stream_options and not self.stream:
            raise ValueError("Stream options can only be defined when `stream=True`.")
        return self


class Chat(Generation):
    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: list[Tool] | None = None
    tool_choice: str | Tool | None = None


class CompletionBody(Generation):
    prompt: Prompts
    max_tokens: int | None = Field(16, ge=1)


class Embedding(RequestBody):
    input: Prompts
    encoding_format: str | None = None


class Tokenize(RequestBody):
    prompt: str = ""
    messages: list[ChatMessage] | None = None
    tools: list[Tool] | None = None
