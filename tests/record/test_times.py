import pytest

from tracetap_record.errors import TracetapError
from tracetap_record.selection import Selection
from tracetap_record.times import Clock, format_timestamp, parse_timestamp

# It is the 29th, and the capture ends on the 27th.
CLOCK = Clock(parse_timestamp("2026-12-29T10:00Z"), lambda: parse_timestamp("2026-12-27T14:20Z"))


@pytest.mark.parametrize(
    ("expected", "spellings"),
    {
        "2026-12-27T14:14": [
            *("14:14", "2:14 PM", "15:14+01:00", "14:14 utc", "2026-12-27 14:14", "2026/12/27 14:14:00"),
            *("2026-12-27T15:14+01:00", "2026-12-27t14:14z", "20261227T141400Z", "27.12.2026 14:14"),
            *("Dec 27 2026 15:14 UTC+1", "1798380840", "1798380840000"),
        ],
        "2026-12-29T09:45": ["15m", "15 minutes ago", "now-15m", "-15m", "today 9:45"],
        "2026-12-29T08:30": ["1h30m", "1.5h"],
        "2026-12-28T00:00": ["yesterday", " Yesterday ", "2026-12-28"],
        "2026-11-01T00:00": ["2026-11", "2026/11", "11/2026", "Nov 2026", "November 2026"],
        "2025-02-01T00:00": ["2025-02", "2025-2", "02/2025"],
    }.items(),
)
def test_times_as_people_type_them(expected, spellings):
    assert {text: format_timestamp(CLOCK.read(text))[:16] for text in spellings} == dict.fromkeys(
        spellings, expected
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((text, "Cannot read") for text in ("", "soon", "15", "25:00", "2026-13-45", "9" * 30)),
        *((text, "Cannot read") for text in ("2026", "2026-13", "november", "monday 2026", "utc 2026")),
        ("01/02/2026", "could be swapped"),
        ("14:14 CST", "ambiguous"),
    ],
)
def test_an_unclear_time_is_refused(text, cause):
    with pytest.raises(TracetapError, match=cause):
        CLOCK.read(text)


def test_a_period_can_pass_midnight_but_cannot_be_empty():
    period = Selection(since="2026-12-26 23:50", until="00:10").period(CLOCK)
    assert period.until_s - period.since_s == 1200
    with pytest.raises(TracetapError, match="must be later"):
        Selection(since="1h", until="2h").period(CLOCK)
