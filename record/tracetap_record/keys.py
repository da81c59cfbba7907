"""The secret, and the keyed hashes made with it."""

import hashlib
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from tracetap_record.errors import TracetapError

HASH_PATTERN = re.compile(r"[0-9a-f]{16}")  # what `Keys.hash` returns


class Keys:
    """Each purpose has a key of its own, so a hash from one field says nothing about another."""

    def __init__(self, secret: str) -> None:
        self._master = hashlib.blake2b(os.fsencode(secret), digest_size=32).digest()
        self._hashers: dict[str, hashlib.blake2b] = {}
        self.key_id = self.hash("key_id", "")[:8]

    def __reduce__(self) -> tuple[object, ...]:
        return Keys.__new__, (Keys,), {"_master": self._master, "_hashers": {}, "key_id": self.key_id}

    def derive(self, purpose: str) -> bytes:
        """The 32-byte key for one purpose."""
        return hashlib.blake2b(purpose.encode(), key=self._master, digest_size=32).digest()

    def hash(self, purpose: str, value: str | bytes) -> str:
        """16 hex digits. The record uses the purposes `api_key`, `user`, `session` and `part`."""
        if purpose not in self._hashers:
            self._hashers[purpose] = hashlib.blake2b(key=self.derive(purpose), digest_size=8)
        hasher = self._hashers[purpose].copy()
        hasher.update(value.encode(errors="surrogatepass") if isinstance(value, str) else value)
        return hasher.hexdigest()


def load_keys(secret: SecretStr | None = None) -> Keys:
    """Use the given secret, else TRACETAP_SECRET, else the one kept in the user's state folder."""
    given = secret.get_secret_value() if secret else os.environ.get("TRACETAP_SECRET")
    return Keys(given or _kept_secret())


def _kept_secret() -> str:
    path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tracetap/secret"
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Link a finished file into place, so that sidecars that start together all read the same secret.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                print(secrets.token_hex(32), file=draft, flush=True)
                os.link(draft.name, path)
        secret = path.read_text().strip()
    except OSError as error:
        raise TracetapError(
            f"Cannot keep a secret in {path} ({error.strerror}). Set TRACETAP_SECRET."
        ) from None
    if not secret:
        raise TracetapError(f"The secret in {path} is empty. Delete the file, or set TRACETAP_SECRET.")
    return secret
