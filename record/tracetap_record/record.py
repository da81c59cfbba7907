"""The record, version 1. The published JSON Schema and `tracetap validate` both come from these types.

A record is a plain dict, so a field from a later release survives every reader. Fields are only ever
added. What is not known is null, and absent means null. Each docstring is the field's reference entry.
"""

from typing import Annotated, Any, Literal, Required, TypedDict

from pydantic import Field

SCHEMA_VERSION = 1

type Count = Annotated[int, Field(ge=0)]
type Millis = Annotated[float, Field(ge=0)]
type Ratio = Annotated[float, Field(ge=0, le=1)]
type BlockHash = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
type SpanId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
type Timestamp = Annotated[
    str,
    Field(
        pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
        r"T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]\.[0-9]{3}Z$"
    ),
]
type FinishReason = Literal["stop", "length", "tool_calls", "content_filter", "error", "abort"]


class Client(TypedDict, total=False):
    """Who sent the request."""

    region: str | None
    """From the setting `region_header`, or else `region`."""
    sdk_version: str | None
    """Such as `openai-python-1.35.0`, from a table of known SDKs."""
    api_key_hash: str | None
    """Keyed hash of the API key."""
    user_hash: str | None
    """Keyed hash of the end user's id."""


class Engine(TypedDict, total=False):
    """The inference server that answered."""

    name: str | None
    """`vllm`, `sglang`, `llama.cpp`, `ollama`..."""
    version: str | None
    replica: str | None
    """Which of several engines answered."""
    fingerprint: str | None
    """The reply's `system_fingerprint`, which changes with the engine's configuration."""
    role: str | None
    """`prefill` or `decode`, if this engine did only that half of the request."""
    split_id: str | None
    """The same in the records of both halves of such a request."""


class Failure(TypedDict, total=False):
    """Why a request failed."""

    kind: str | None
    """`http_error`, `stream_error`, `engine_unreachable`, `engine_broke`, or others."""
    message: str | None
    """The engine's error message, scrubbed."""


class Sampling(TypedDict, total=False):
    """The whitelisted parameters that were sent, under OpenAI's names whatever the API was."""

    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    stop: list[str] | None
    seed: int | None
    n: int | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repetition_penalty: float | None
    priority: int | None
    ignore_eos: bool | None
    parallel_tool_calls: bool | None
    tool_choice: str | None
    """`auto`, `none` or `required`; a named tool counts as `required`."""
    tool_name: str | None
    """The tool that `tool_choice` named."""
    response_format: str | None
    """`text`, `json_object` or `json_schema`."""
    response_schema: dict[str, Any] | None
    """The JSON Schema that the reply must fit, scrubbed."""
    response_strict: bool | None
    grammar: str | None
    """The grammar that the reply must fit, scrubbed."""
    grammar_type: str | None
    """`grammar`, `regex`, `choice` (a JSON list) or `structural_tag`."""
    reasoning_effort: str | None
    thinking: str | None
    """`enabled`, `disabled` or `adaptive`."""
    thinking_budget: int | None
    """The most tokens that the model may spend on reasoning."""
    chat_template_kwargs: dict[str, Any] | None
    """Variables for the chat template, scrubbed."""


class Part(TypedDict, total=False):
    """One part of a message: text, or the stand-in for an image, audio, a file or token ids."""

    type: Required[str]
    text: str | None
    size: Count | None
    """Bytes of what was left out; for `tokens`, their number."""
    hash: str | None
    """Keyed hash of what was left out."""
    width: Count | None
    """An image's width in pixels; null if it was sent as a link."""
    height: Count | None


class FunctionCall(TypedDict, total=False):
    """The function that a model asked for."""

    name: str | None
    arguments: str | None
    """JSON in a string, scrubbed."""


class ToolCall(TypedDict, total=False):
    """A tool call in OpenAI's shape, joined from its fragments."""

    id: str | None
    type: str | None
    function: FunctionCall | None
    tool_type: str | None
    """Set unless it is a plain function: `custom` (free-form arguments), `shell`, `apply_patch`..."""
    namespace: str | None
    """The group that the tool belongs to."""


class Message(TypedDict, total=False):
    """One message in OpenAI's chat shape."""

    role: Required[str]
    content: str | list[Part] | None
    name: str | None
    reasoning: str | None
    tool_calls: list[ToolCall] | None
    tool_call_id: str | None
    size: Count | None
    """UTF-8 bytes of the message's text, where the text was left out."""


class Usage(TypedDict, total=False):
    """Token counts as the engine reported them."""

    prompt_tokens: Count | None
    """Includes cached tokens, even where the API counts them separately."""
    completion_tokens: Count | None
    cached_tokens: Count | None
    total_tokens: Count | None
    reasoning_tokens: Count | None
    """The part of `completion_tokens` that was reasoning."""
    cache_write_tokens: Count | None
    """The part of `prompt_tokens` that was written to the cache."""


class Choice(TypedDict, total=False):
    """One answer."""

    finish_reason: FinishReason | None
    native_finish_reason: str | None
    """The API's own term, such as `end_turn`."""
    content: str | None
    reasoning: str | None
    tool_calls: list[ToolCall] | None
    server_tool_calls: list[ToolCall] | None
    """Calls that the server ran itself, such as a web search."""
    size: Count | None
    """UTF-8 bytes of the answer's text, where the text was left out."""


class Completion(Choice, total=False):
    """The first answer, and the token counts of all answers."""

    usage: Usage | None
    other_choices: list[Choice] | None
    """The further answers when `n` is over 1."""


class Timing(TypedDict, total=False):
    """What the proxy saw, counted from `timestamp`."""

    ttft_ms: Millis | None
    """To the first event that carries output; null unless streamed."""
    e2e_ms: Millis | None
    """To the reply's last byte."""
    itl_p50_ms: Millis | None
    """Median gap between events that carry output."""
    itl_p99_ms: Millis | None
    itl_max_ms: Millis | None
    client_stall_ms: Millis | None
    """How long the engine was held back because the client read slowly."""
    send_lag_ms: Millis | None
    """In a replay: how long after its scheduled time the request left."""
    turn_wait_ms: Millis | None
    """In a replay: how much later than recorded this turn was sent, because it waited for earlier replies."""
    client_delay_ms: Millis | None
    """In an imported trace: the client's own time between the previous reply and this request."""


class Window(TypedDict, total=False):
    """Scraped means over all requests that finished around this one. Never this request's own."""

    requests: Count | None
    queue_delay_ms: Millis | None
    prefill_dur_ms: Millis | None
    decode_dur_ms: Millis | None
    kv_cache_hit_ratio: Ratio | None


class ServerMetrics(TypedDict, total=False):
    """The engine's own figures for this request, and its load at the time."""

    scheduler: str | None
    queue_delay_ms: Millis | None
    """From arrival in the engine to first scheduling."""
    prefill_dur_ms: Millis | None
    """From first scheduling to the first token."""
    decode_dur_ms: Millis | None
    """First to last token."""
    kv_transfer_ms: Millis | None
    """Moving the KV cache from a prefill worker to a decode worker."""
    ttft_ms: Millis | None
    """To the first token, queue included."""
    frontend_wait_ms: Millis | None
    """Time in a frontend or router before it handed the request to an engine."""
    cache_hit: bool | None
    """Whether any prompt token came from the prefix cache."""
    kv_cache_hit_ratio: Ratio | None
    """Cached tokens divided by prompt tokens."""
    gpu_util: Ratio | None
    """Mean over the request's lifetime, for whole devices."""
    gpu_samples: Count | None
    """The number of readings in `gpu_util`."""
    gpu_age_ms: Millis | None
    """Age of the newest of them when the request ended."""
    running: Count | None
    """Requests running at the last scrape before arrival."""
    waiting: Count | None
    """Requests waiting at that scrape."""
    kv_cache_usage: Ratio | None
    """Share of KV memory in use at that scrape."""
    window: Window | None
    source: dict[str, str] | None
    """Where each field came from, such as `response`, `span` or `derived`. More values may be added."""


class Prefix(TypedDict, total=False):
    """Keyed hashes of the unscrubbed text, so that cache studies work without the text."""

    scheme: str | None
    """Hashes are comparable only within one scheme, unit and block size."""
    unit: Literal["token", "byte"] | None
    block_size: Annotated[int, Field(ge=1)] | None
    hashes: list[BlockHash] | None
    """One for each whole block of the prompt, chained: each stands for all that precedes it."""
    reply_hashes: list[BlockHash] | None
    """The chain continued over the reply."""
    chunks: list[BlockHash] | None
    """Unchained hashes of pieces of the prompt, to find the same text after a different opening."""
    length: Count | None
    """The prompt's length in `unit`."""
    message_ends: list[Count] | None
    """Where each message ends in the prompt, in `unit`."""


class Batch(TypedDict, total=False):
    """A request with several prompts, each of which is one of the record's messages."""

    unit: Literal["token", "byte"] | None
    """`token` if the prompts were token ids."""
    prompt_lengths: list[Count] | None


class Recount(TypedDict, total=False):
    """Token counts by one named tokenizer, beside the engine's."""

    tokenizer: str | None
    prompt_tokens: Count | None
    completion_tokens: Count | None


class Estimate(TypedDict, total=False):
    """Estimated tokens that the engine did not report, as after an abort. They come on top of `usage`."""

    prompt_tokens: Count | None
    """From the tokenizer if one is set, else the prompt's bytes divided by four."""
    completion_tokens: Count | None
    """In a stream, the number of events that carried output; else from the reply's size."""


class Record(TypedDict, total=False):
    """One request to an inference server. Unknown values are null or absent."""

    schema_version: Annotated[int, Field(ge=1)] | None
    request_id: Required[Annotated[str, Field(min_length=1)]]
    """Globally unique."""
    trace_id: str | None
    """The value of `x-trace-id`, which many requests may share."""
    span_id: SpanId | None
    """The span id that was sent upstream."""
    parent_span_id: SpanId | None
    """The span id in the client's `traceparent`."""
    otel_trace_id: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None
    """The trace of those spans, where it is not `trace_id` without its dashes."""
    instance: str | None
    """The sidecar. It changes at each start."""
    key_id: str | None
    """Which secret keyed the hashes."""
    origin: Literal["captured", "imported", "synthetic"] | None
    replay_of: str | None
    """In a replay: the `request_id` of the record that was replayed."""
    timestamp: Required[Timestamp]
    """When the request's headers arrived: UTC, ISO 8601 with milliseconds and `Z`."""
    arrival_order: Required[Count]
    """Position in order of arrival, within `instance`. Records are written in order of completion."""
    offset_ms: Millis | None
    """Time from the start of its dataset."""
    client: Client | None
    labels: dict[str, str] | None
    """Names that the operator defined, such as `team`, with this request's values."""
    session_id: str | None
    """Keyed hash of the session id that the client sent, or inferred from the messages."""
    parent_session_id: str | None
    """For a sub-agent: the `session_id` of the agent that started it."""
    reply_id: str | None
    """Keyed hash of the reply's id, in APIs that let a later request continue from it."""
    previous_reply_id: str | None
    """The `reply_id` that this request continues from, without sending that history."""
    scenario: str | None
    """`chat`, `code`, `summarization`, `tool_call`, `embedding`, or a value that the operator listed."""
    model: str | None
    """As requested."""
    model_version: str | None
    """The model's snapshot."""
    engine: Engine | None
    endpoint: str | None
    """The path, without its query."""
    api: str | None
    """Such as `chat` or `responses`. More values may be added."""
    compaction: bool | None
    """True if the request asked to condense a conversation's history."""
    stream: bool | None
    status: Annotated[int, Field(ge=100, le=999)] | None
    """The HTTP status."""
    error: Failure | None
    sampling: Sampling | None
    messages: list[Message] | None
    """The whole conversation, scrubbed."""
    tools: list[dict[str, Any]] | None
    """Tool definitions in OpenAI's shape, scrubbed, with `tool_type` and `namespace` as in a call."""
    batch: Batch | None
    completion: Completion | None
    timing: Timing | None
    server_metrics: ServerMetrics | None
    prefix: Prefix | None
    recount: Recount | None
    estimate: Estimate | None
    flags: list[str] | None
    """Such as `truncated`, `partial_history` or `simulated_engine`. More values may be added."""
    scrubbed: dict[str, Count] | None
    """How many values the scrubber replaced, by kind."""
