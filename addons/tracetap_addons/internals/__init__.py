"""All that leans on mitmproxy's internals. tests/addons/internals shows why each piece exists.

`server` accepts clients, `connection` runs mitmproxy's core for one of them, `layers` mends its HTTP/1
handling, and `relay` carries chunked replies around it.
"""
