"""The built-in rules. A new kind of value is one more entry in a table of these files, or one more file."""

from tracetap_capture.scrub.rules import (
    addresses,
    assignments,
    emails,
    ips,
    lettered_numbers,
    logins,
    names,
    numbers,
    passwords,
    private_keys,
    tables,
    tokens,
    vendor_keys,
)

_FILES = (private_keys, vendor_keys, emails, ips, lettered_numbers, numbers, tokens, logins, assignments)
RULES = tuple(rule for file in (*_FILES, passwords, addresses, names, tables) for rule in file.RULES)
