"""The HTTP/1 server that runs our mitmproxy addons in `tracetap run`.

It uses mitmproxy's parser, header validation, flows and hooks, but moves the bytes itself. mitmproxy's own
connection layers cost a millisecond for each request and have no backpressure while they connect.

`listener` accepts clients, `client` reads one client's requests in turn, and `transfer` forwards one request
and its reply. Only `heads` uses a part of mitmproxy that is not public.
"""
