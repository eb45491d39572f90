"""Fixtures of the tests that run the dashboard in Chromium."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.support import find_program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on anything that the content security policy blocks."""
    errors = []
    # The HTTPS test's certificate is from an authority that it creates.
    page = browser.new_page(
        viewport={"width": 1280, "height": 2000}, timezone_id="UTC", ignore_https_errors=True
    )
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def open_counter(page, site, client):
    def open_counter(counter, **parameters):
        client.flush()
        page.goto(f"{site.http_url}/#{urlencode({'counter': counter, **parameters})}")
        expect(page.locator("#live")).to_have_attribute("data-state", "ready")

    return open_counter
