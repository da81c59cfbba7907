"""Prompts that cost the scrubber what real ones would: never the same twice, with some personal data."""

import random

_SENTENCES = """it reads each request from a queue and writes its answer to the client before it takes
another one please explain why this function returns an empty list when our customer opens their account page
we think that a cache should keep about 200 entries but after restart all of them are gone so latency grows
can you summarize these meeting notes in three points for people who were not there and suggest next steps"""
WORDS = _SENTENCES.split()
WORDS_PER_LINE = 14
LINES_PER_ADDRESS = 40
_random = random.Random(0)


def prompt(size_bytes):
    lines, size = [], 0
    while size < size_bytes:
        line = " ".join(_random.choices(WORDS, k=WORDS_PER_LINE)).capitalize() + "."
        if _random.randrange(LINES_PER_ADDRESS) == 0:
            line += f" Write to user{_random.randrange(10**6)}@example.com."
        lines.append(line)
        size += len(line) + 1
    return "\n".join(lines)[:size_bytes]
