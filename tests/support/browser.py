"""The system's Chromium, through Playwright."""

import pytest

from support.processes import require


@pytest.fixture
def open_page():
    """Opens pages that share no cookies, with Playwright's options for a context.

    Fails the test if a script raises or opens a dialog. Not shared: it keeps a loop in this thread.
    """
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    chromium, alarms = require("chromium", "apt install chromium"), []

    def watch(page):
        page.on("pageerror", lambda error: alarms.append(str(error)))
        page.on("dialog", lambda dialog: (alarms.append(dialog.message), dialog.dismiss()))

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def open(**options):
            context = browser.new_context(**options)
            context.on("page", watch)
            return context.new_page()

        yield open
        browser.close()
    assert alarms == []


@pytest.fixture
def page(open_page):
    return open_page()


def sign_in(page, token):
    """Fills in the sign-in form that the page is showing."""
    page.get_by_label("EVALFLEET_TOKEN").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()
