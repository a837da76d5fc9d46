"""Labelling, signing out and the guard against other sites, in a browser."""

import time

import pytest
from playwright.sync_api import expect

from evalfleet_collector.present.documents import label_page
from evalfleet_collector.web import sessions
from support.browser import sign_in
from support.labelling import order, press, run_judged, stored
from support.provider import Http, Provider

TOKEN = "a token of the test's own making"


@pytest.fixture
def address(project, provider, site):
    run_judged(project, provider, count=5)
    return f"{site(TOKEN)}/experiments/trial/label"


def start(page, address):
    """Signs in, and gives a list that fills with the page's later posts."""
    page.goto(address)
    sign_in(page, TOKEN)
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.post_data))
    return posts


def expect_item(page, number):
    expect(page.locator(".label-task .message.assistant")).to_contain_text(f"answer {number}")


def test_labelling_by_keyboard_with_undo_reload_and_back(project, address, page, monkeypatch):
    monkeypatch.setattr(label_page, "ROUND", 3)
    a, b, c, d, e = order(project)
    posts = start(page, address)
    expect_item(page, a)
    expect(page.locator(".label-choices button:enabled kbd")).to_have_text(["P", "F", "S"])
    assert "reason for" not in page.content()

    press(page, "p")
    expect(page.get_by_role("status")).to_contain_text(f"reason for {a}.")
    assert f"reason for {b}" not in page.content()
    press(page, "F")  # with Caps Lock
    page.reload()
    page.go_back()
    expect_item(page, c)
    page.go_forward()
    assert (len(posts), stored(project).random) == (2, {a: True, b: False})

    press(page, "u")
    expect_item(page, b)
    assert stored(project).random == {a: True}
    press(page, "s")
    press(page, "p")
    expect_item(page, d)
    press(page, "f")
    expect(page.get_by_text("This round is done")).to_be_visible()
    expect(page.get_by_label("Progress")).to_contain_text("Corrected pass rate")
    press(page, "c")
    expect_item(page, e)
    press(page, "f")
    page.get_by_role("link", name="Go through the skipped").click()
    expect_item(page, b)
    press(page, "p")
    expect(page.get_by_text("Every answer has a label")).to_be_visible()
    assert stored(project).random == {a: True, b: True, c: True, d: False, e: False}


def test_no_key_fires_with_a_modifier_in_a_field_or_while_it_is_held(project, address, page):
    posts = start(page, address)
    page.evaluate("document.querySelector('main').prepend(document.createElement('input'))")
    page.locator("main > input").press("p")
    page.locator("main > input").blur()
    for modifier in ("Control", "Meta", "Alt", "Shift"):
        page.keyboard.press(f"{modifier}+s")
    page.locator("body").dispatch_event("keydown", {"key": "p", "code": "KeyP", "repeat": True})
    with page.expect_navigation():
        page.locator("body").dispatch_event("keydown", {"key": "а", "code": "KeyF"})  # a Russian layout
    assert (len(posts), stored(project).all) == (1, {order(project)[0]: False})


@pytest.mark.parametrize("scripts", [True, False], ids=["with JavaScript", "without"])
def test_a_double_press_on_a_phone_never_labels_the_next_item(project, address, open_page, scripts):
    a, b, c, *_ = order(project)
    page = open_page(java_script_enabled=scripts, viewport={"width": 375, "height": 667})
    posts, devtools = start(page, address), page.context.new_cdp_session(page)
    button = page.get_by_role("button", name="Pass")
    for each in page.locator(".label-choices button").all():
        expect(each).to_be_in_viewport(ratio=1)
        assert min(each.bounding_box()[side] for side in ("width", "height")) >= 44
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    place = button.bounding_box()

    devtools.send("Animation.setPlaybackRate", {"playbackRate": 0})  # so no time passes between the presses
    page.mouse.click(place["x"] + 9, place["y"] + 9)
    expect_item(page, b)
    page.wait_for_load_state()
    assert button.bounding_box() == pytest.approx(place, abs=1)
    page.mouse.click(place["x"] + 9, place["y"] + 9)
    page.keyboard.press("p")

    devtools.send("Animation.setPlaybackRate", {"playbackRate": 1})
    expect(page.locator(".label-choices")).to_have_css("pointer-events", "auto")
    page.mouse.click(place["x"] + place["width"] + 20, place["y"] + 9)
    expect_item(page, c)
    assert (len(posts), stored(project).random) == (2, {a: True, b: False})


def test_a_session_that_ends_says_what_was_not_saved_and_returns_to_that_item(project, address, page, monkeypatch):
    a, b, *_ = order(project)
    start(page, address)
    press(page, "p")
    later = time.time() + sessions.SESSION_SECONDS + 1
    monkeypatch.setattr(sessions, "time", type("Clock", (), {"time": lambda: later}))
    press(page, "f")
    expect(page.get_by_role("alert")).to_contain_text("what you just sent was not saved")
    sign_in(page, TOKEN)
    expect_item(page, b)
    assert stored(project).all == {a: True}
    press(page, "f")
    assert stored(project).random == {a: True, b: False}


def test_after_signing_out_back_shows_nothing_and_an_open_tab_writes_nothing(project, address, page):
    page.goto(address)
    expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
    sign_in(page, TOKEN)
    tab = page.context.new_page()
    tab.goto(address)
    page.get_by_role("link", name="Rows", exact=True).click()
    expect(page.get_by_text("answer 0").first).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.context.cookies() == []
    for _ in range(2):
        page.go_back()
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    press(tab, "p")
    expect(tab.get_by_role("alert")).to_contain_text("was not saved")
    assert stored(project).all == {}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["another port", "another site"])
def test_another_origins_form_neither_labels_nor_signs_out_even_as_an_exact_copy(project, address, page, host):
    start(page, address)
    copy = "(form) => (form.setAttribute('action', form.action), form.outerHTML)"
    forms = [page.locator(form).first.evaluate(copy) for form in (".label-choices form", "form.sign-out")]
    with Provider() as other:
        other.reply = lambda _: Http(200, "".join(forms).encode(), {"content-type": "text/html"})
        for name in ("Pass", "Sign out"):
            page.goto(f"http://{host}:{other.server_port}/")
            page.get_by_role("button", name=name).click()
            expect(page.get_by_role("alert")).to_contain_text("came from another site")
        other.shutdown()
    page.goto(address)
    expect_item(page, order(project)[0])
    assert stored(project).all == {}
