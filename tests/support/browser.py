"""The web app as a real process, and Chromium to look at it."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.processes import TRACETAP, free_port, running
from tests.support.tools import program

CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def web_app(folder, *arguments, env=None):
    """Yield the URL of a `tracetap` command that serves the web app."""
    listen = f"127.0.0.1:{free_port()}"
    command = [*TRACETAP, *arguments, "--listen", listen]
    with running(command, folder / "ui.log", f"http://{listen}/healthz", env):
        yield f"http://{listen}"


@contextmanager
def chromium_page():
    """A tab in a zone that is not UTC, so that a time drawn in the browser's zone shows as wrong."""
    path = program("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, timezone_id="Asia/Tokyo")
        page.set_default_timeout(90_000)
        yield page
        browser.close()
