"""The Responses API's /responses/compact, which condenses a conversation's history."""

from tracetap_capture.dialects import responses
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.request import ParsedRequest
from tracetap_capture.dialects.untrusted_json import Object


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    request = responses.read_request(body, content)
    request.is_compaction = True
    return request


READER = responses.ResponsesReader
