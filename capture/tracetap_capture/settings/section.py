"""What all sections of the settings share."""

from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings. Its docstring heads the group in `--help` and in the reference page.

    A field `some_name` is the flag `--some-name`, the variable `TRACETAP_SOME_NAME` and the YAML key
    `some_name`, and its `description` documents all three. Secrets (`SecretStr`) and fields that hold
    other models or mappings have no flag.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


def split_address(address: str) -> tuple[str, int]:
    """`HOST:PORT`, `[::1]:PORT`, or `:PORT` for every interface."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) <= 65535) or "/" in host:
        raise ValueError("should be HOST:PORT, such as 127.0.0.1:8800")
    return host.strip("[]") or "0.0.0.0", int(port)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def is_local(url: str) -> bool:
    """Whether a connection to it stays on this host."""
    host = urlsplit(url).hostname or ""
    return is_loopback(host) or host in ("0.0.0.0", "::")


def _address(address: str) -> str:
    split_address(address)
    return address


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http or https URL, such as http://127.0.0.1:8000")
    return url.rstrip("/")


Address = Annotated[str, AfterValidator(_address)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
