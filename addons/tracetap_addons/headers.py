"""Reading and setting headers. One lookup in mitmproxy's `Headers` takes as long as reading all of them."""

from mitmproxy import http


def header_dict(message: http.Message) -> dict[str, str]:
    """With names in lower case. Of a repeated header, the last value counts."""
    fields = message.data.headers.fields
    return {name.decode("latin-1").lower(): value.decode("utf-8", "replace") for name, value in fields}


def set_header(message: http.Message, name: str, value: str) -> None:
    headers, key = message.data.headers, name.lower().encode()
    if any(field[0].lower() == key for field in headers.fields):
        headers[name] = value
    else:
        headers.fields = (*headers.fields, (name.encode(), value.encode()))
