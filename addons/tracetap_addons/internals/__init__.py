"""All that leans on the internals of mitmproxy or asyncio. tests/addons/internals shows why each exists.

`server` accepts clients, `connection` runs mitmproxy's core for one of them, `layers` mends its HTTP/1
handling, and `relay` carries chunked replies around it, on the short way that `loop` gives it.
"""
