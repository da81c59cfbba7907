"""The addon that addresses every request to the upstream, whatever host the client named."""

from urllib.parse import urlsplit

from mitmproxy import http


class Routing:
    def __init__(self, upstream: str) -> None:
        parts = urlsplit(upstream)
        self._host, self._prefix = parts.netloc, parts.path

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        # The connection always goes to the upstream, but a gateway there would route by these two values.
        request.authority = ""
        request.headers["Host"] = self._host
        if self._prefix and request.path.startswith("/"):
            request.path = self._prefix + request.path
