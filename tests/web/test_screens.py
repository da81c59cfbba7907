"""The screens in Chromium. One server and one tab serve all tests, and each test watches for faults."""

from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium_page, web_app
from tests.support.records import START_S
from tests.support.segments import write_segment
from tests.web.traffic import API_KEY, HOSTILE, SESSION, TEAM, USER, timed, write_traffic
from tracetap_record.times import parse_timestamp

expect.set_options(timeout=45_000)


def test_the_screens(tmp_path):
    """One test, so that parallel test workers do not each start a browser."""
    (folder := tmp_path / "captures").mkdir()
    write_traffic(folder)
    with web_app(tmp_path, "ui", folder) as url, chromium_page() as page:
        faults, fetched = [], []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        for check in (overview, timeline, requests, one_request, session, usage_and_cache):
            check(page)
            assert not faults, check.__name__  # The console also reports what the content policy refused.
            assert page.locator("[onerror], a[href='/trap'], main img").count() == 0, check.__name__
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), check.__name__
        live_tail(page, folder)
        assert all(address.startswith(url) and "/trap" not in urlsplit(address).path for address in fetched)
        assert API_KEY not in "".join(fetched)


def open_screen(page, key, title):
    page.locator("main").focus()
    page.keyboard.press(key)
    expect(page).to_have_title(f"{title} · tracetap")


def period(page):
    """In seconds from the first request."""
    query = parse_qs(urlsplit(page.url).query)
    return [parse_timestamp(query[name][0]) - START_S for name in ("since", "until")]


def drag(page, box, start, end, y=0.5):
    page.mouse.move(box["x"] + start * box["width"], box["y"] + y * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], box["y"] + y * box["height"], steps=2)
    page.mouse.up()


def overview(page):
    total = page.locator(".headline dd").first
    expect(total).to_have_text("62")
    expect(page.locator(".note")).to_contain_text("3 lost (3 queue_full), 5 sampled out")
    expect(
        page.locator("figure", has_text="Requests without a record").locator(".main-svg").first
    ).to_be_visible()
    plot = page.locator("[data-plot]").first
    expect(plot).to_contain_text("09:42")  # UTC, though the browser is in Tokyo
    box = plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(plot.locator(".hoverlayer")).to_contain_text(HOSTILE[:30])
    drag(page, box, 0.25, 0.75)
    expect(total).not_to_have_text("62")
    assert period(page) == pytest.approx([29.5, 88.5], abs=1)

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.click("#theme")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def timeline(page):
    open_screen(page, "2", "Timeline")
    since, until = period(page)
    expect(page.locator(".shares tr", has_text=TEAM).locator("td").last).to_have_text("0%")
    expect(page.locator(".shares tr", has_text="search").locator("td").last).to_have_text("100%")
    expect(page.locator("#period-explain .verdict")).to_be_visible()

    heading = page.locator(".toolbar h2")
    before = heading.inner_text()
    page.keyboard.press("+")
    expect(heading).not_to_have_text(before)
    assert period(page) == pytest.approx([since + (until - since) / 4, until - (until - since) / 4], abs=0.01)

    # The agent's first turn runs from 35 s to 55 s. It is in the first lane, just above the baseline.
    box, (start, end) = page.locator("canvas").bounding_box(), period(page)
    x = box["x"] + 64 + (box["width"] - 64) * (48.2 - start) / (end - start)
    for y in range(50, 110, 9):
        page.mouse.move(x, box["y"] + y)
        if TEAM in page.locator(".tooltip").text_content() and page.locator(".tooltip").is_visible():
            break
    expect(page.locator(".tooltip")).to_contain_text("decode20.0 s")
    page.mouse.click(x, box["y"] + y)
    expect(page.locator("#selected .verdict")).to_be_visible()
    assert "selected=req_00000060" in page.url
    page.reload()
    expect(page.locator("#selected .verdict")).to_be_visible()
    page.keyboard.press("n")
    assert "selected=req_00000021" in page.url

    page.go_back()
    expect(heading).to_have_text(before)
    drag(page, page.locator("canvas").bounding_box(), 0.5, 0.515)
    expect(heading).to_contain_text(" ms")
    page.go_back()
    expect(heading).to_have_text(before)


def search(page, field, text):
    page.get_by_role("link", name="Clear", exact=True).click()
    expect(page.locator("h1")).to_have_text("62 requests")
    page.fill(field, text)
    page.keyboard.press("Enter")


def requests(page):
    open_screen(page, "3", "Requests")
    for field, text, found in (
        ("#filter-where", "ttft_ms > 1000", "10 requests"),
        ("#filter-q", "NEEDLE", "2 requests"),
        ("#filter-trace_id", "0000000A", "1 request"),
        ("#filter-session", SESSION, "2 requests"),
        ("#filter-user", USER, "2 requests"),
        ("#api-key", API_KEY, "2 requests"),
    ):
        search(page, field, text)
        expect(page.locator("h1")).to_have_text(found)
    page.get_by_role("link", name="Clear", exact=True).click()
    page.click("#next-page")
    expect(page.locator("tbody tr")).to_have_count(12)
    page.click("#sort-e2e_ms")
    expect(page.locator("tbody tr").first).to_contain_text("20.2 s")


def one_request(page):
    page.locator("tbody a").first.click()
    expect(page.locator(".call .result")).to_contain_text(f"![](/trap) {HOSTILE}")
    expect(page.locator("mark.scrubbed")).to_have_text("<EMAIL_0123abcd>")
    expect(page.locator(".reasoning")).to_contain_text("thinking it over")
    expect(page.locator("tr", has_text="span")).to_contain_text("queue")
    expect(page.locator(".verdict")).to_be_visible()
    expect(page.locator("aside")).to_contain_text("10 requests shared its engine")
    assert "old words" not in page.content()
    page.click("#history summary")
    expect(page.locator("#history")).to_contain_text("old words")
    page.click("#raw summary")
    expect(page.locator("#raw")).to_contain_text('"request_id": "req_00000060"')


def session(page):
    open_screen(page, "4", "Sessions")
    page.click("tbody a")
    expect(page.locator(".waterfall")).to_contain_text("2,000 tokens of the turn before were computed again")
    expect(page.locator(".miss")).to_contain_text("message 1 (system), at character 11")
    expect(page.locator("mark.after")).to_have_text("2")
    expect(page.locator("tr", has_text="Turn 2")).to_contain_text("5.3 s")


def usage_and_cache(page):
    open_screen(page, "5", "Usage")
    expect(page.locator("tbody").first).to_contain_text(TEAM)
    expect(page.locator("[data-plot] .main-svg").first).to_be_visible()
    open_screen(page, "6", "Cache")
    expect(page.locator(".ytick", has_text="team")).to_have_text(TEAM)


def live_tail(page, folder):
    open_screen(page, "3", "Requests")
    page.keyboard.press("l")
    expect(page.locator("#live")).to_have_text("Pause")
    write_segment(folder, [timed(62, 200, "newcomer", 0, 100)])
    expect(page.locator("tbody tr").first).to_contain_text("newcomer")
    page.keyboard.press("l")
    expect(page.locator("#live")).to_have_text("Live")
    assert "live" not in page.url
