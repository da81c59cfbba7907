"""What all sections of the settings share."""

from ipaddress import ip_address
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from tracetap_record.units import parse_duration, parse_size, with_scheme

_DURATION_UNITS = {"seconds": "s", "days": "d", "ms": "ms"}
_BLANKS = ("", "None", "null")


class Section(BaseModel):
    """A group of settings. Its docstring heads the group in `--help` and in the reference page.

    A field `some_name` is the flag `--some-name`, the variable `TRACETAP_SOME_NAME` and the YAML key
    `some_name`, and its `description` documents all three. Secrets (`SecretStr`) and fields that hold
    other models or mappings have no flag. A field whose name ends in `_seconds`, `_days` or `_ms` takes
    a duration with any unit, and a `ByteSize` takes a size with any unit.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _accept_usual_spellings(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        kind, unit = plain_type(cls.model_fields[name].annotation), duration_unit(name)
        origin = get_origin(kind)
        is_blank = value is None or (isinstance(value, str) and value.strip() in _BLANKS)
        if origin in (list, dict):
            if is_blank or value in ([], {}):
                return origin()
            return [value] if origin is list and isinstance(value, str) else value
        if origin is Literal and isinstance(value, str | None):
            return word if (word := str(value).strip().lower()) in get_args(kind) else value
        if is_blank and cls.model_fields[name].default is None and kind is not SecretStr:
            return None
        if isinstance(value, str) and (unit or kind is ByteSize):
            if value.strip().lower() == "none":
                return None
            return parse_duration(value, unit) if unit else parse_size(value)
        return value


def duration_unit(setting: str) -> str | None:
    """The unit of a bare number, if the setting is a duration."""
    return _DURATION_UNITS.get(setting.rpartition("_")[2])


def plain_type(annotation: Any) -> Any:
    """The type without `| None` and without its constraints."""
    if get_origin(annotation) in (Union, UnionType):
        return plain_type(next(arg for arg in get_args(annotation) if arg is not NoneType))
    return plain_type(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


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
    parts = urlsplit(url := with_scheme(url))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("should be an http or https URL, such as http://127.0.0.1:8000")
    return url.rstrip("/")


Address = Annotated[str, AfterValidator(_address)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
