"""The built-in rules. A new kind of value is one more entry in a table of these files, or one more file."""

from tracetap_capture.scrub.rules import (
    addresses,
    addresses_other_scripts,
    assignments,
    blobs,
    emails,
    encodings,
    ips,
    lettered_numbers,
    login_names,
    logins,
    names,
    numbers,
    passwords,
    private_keys,
    tables,
    tokens,
    vendor_keys,
)

_SECRETS = (private_keys, vendor_keys, tokens, logins, assignments, passwords, blobs)
_PERSONAL = (emails, ips, lettered_numbers, numbers, addresses, addresses_other_scripts, names, login_names)
RULES = tuple(rule for file in (*_SECRETS, *_PERSONAL, tables, encodings) for rule in file.RULES)
