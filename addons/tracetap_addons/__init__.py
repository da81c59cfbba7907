"""The proxy process: the only code that imports mitmproxy."""
