"""The system's Chromium, through Playwright."""

import pytest

from support.processes import require


@pytest.fixture
def page():
    """Fails the test if a script raises or opens a dialog. Not shared: it keeps a loop in this thread."""
    from playwright.sync_api import sync_playwright

    chromium, alarms = require("chromium", "apt install chromium"), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page()
        page.on("pageerror", lambda error: alarms.append(str(error)))
        page.on("dialog", lambda dialog: (alarms.append(dialog.message), dialog.dismiss()))
        yield page
        browser.close()
    assert alarms == []
