"""Reranking and scoring: one or more queries against documents. The scores are never stored."""

from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.embeddings import CountsReader
from tracetap_capture.dialects.request import ParsedRequest, read_prompts, split_prompts
from tracetap_capture.dialects.untrusted_json import Object, first_of


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    queries = split_prompts(first_of(body, "query", "queries", "text_1", "data_1"))
    documents = split_prompts(first_of(body, "documents", "texts", "items", "text_2", "data_2"))
    request = read_prompts(body, queries + documents, content)
    for position, message in enumerate(request.messages or ()):
        message["name"] = "query" if position < len(queries) else "document"
    return request


READER = CountsReader
