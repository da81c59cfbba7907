"""The Responses API's /responses/compact, which condenses a conversation's history."""

from tracetap_capture.dialects import responses
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.loose import Object
from tracetap_capture.dialects.request import Request


def read_request(body: Object, content: ContentReader) -> Request:
    request = responses.read_request(body, content)
    request.is_compaction = True
    return request


READER = responses.ResponsesReader
