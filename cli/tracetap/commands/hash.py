"""`tracetap hash`"""

import getpass
import sys
from typing import Annotated

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.output import remark
from tracetap_record.errors import TracetapError


def hash(
    key: Annotated[bool, typer.Option("--key", help="Hash API keys, as in `api_key_hash`.")] = False,
    user: Annotated[bool, typer.Option("--user", help="Hash user ids, as in `user_hash`.")] = False,
    session: Annotated[bool, typer.Option("--session", help="Hash session ids, as in `session_id`.")] = False,
    config: ConfigFlag = None,
) -> None:
    """Hash each line of stdin in the same way as records do. It needs the sidecar's secret.

    Example: echo "$API_KEY" | tracetap hash --key
    """
    from tracetap_capture.settings import load_section
    from tracetap_capture.settings.selection import SelectionSettings
    from tracetap_record.keys import load_keys

    purposes = [name for name, given in (("api_key", key), ("user", user), ("session", session)) if given]
    if len(purposes) != 1:
        raise TracetapError("Give exactly one of --key, --user and --session.")
    secret = load_section(SelectionSettings, config).secret
    keys = load_keys(secret)
    if not (values := [value for line in _read_stdin().splitlines() if (value := line.strip())]):
        raise TracetapError('Nothing to hash on stdin. Example: echo "$API_KEY" | tracetap hash --key')
    for value in values:
        print(keys.hash(purposes[0], value.rpartition(" ")[2] if key else value))  # Drop a leading "Bearer ".
    if not secret:
        remark("Used this machine's own secret. For a sidecar elsewhere, set TRACETAP_SECRET to its secret.")


def _read_stdin() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("Value to hash (not shown): ")
    data = sys.stdin.buffer.read()
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        raise TracetapError("The input is not UTF-8 text. Save it as UTF-8.") from None
