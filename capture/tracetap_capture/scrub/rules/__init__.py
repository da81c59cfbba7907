"""The built-in rules. A new kind of value is one more table in one of these files, or one more file."""

from tracetap_capture.scrub.rules import emails, ips, numbers, vendor_keys

RULES = (*vendor_keys.RULES, *emails.RULES, *ips.RULES, *numbers.RULES)
