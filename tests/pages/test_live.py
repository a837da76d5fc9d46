"""A live page keeps updating, and keeps the reader's place."""

import threading

import pytest
from playwright.sync_api import expect

from decisions.recorded import matches, run_matches
from evalfleet_collector.web import reader
from support.processes import wait_until
from support.provider import failure

TOKEN = "a token of the test's own making"

# Random lists of keyed and plain nodes are patched into each other, while one of the keyed has the focus.
SHUFFLES = """() => {
  let seed = 1;
  const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
  const list = (depth) => [..."abcdef"].map((key) => [below(100), key]).sort(([a], [b]) => a - b).map(([, key]) =>
    key === "a" ? `<input id="in${depth}">` : ["", " ", `text ${below(20)}`, `<p class="c${below(2)}">${below(3)}</p>`,
      `<div data-key="${key}">${depth < 2 ? list(depth + 1) : ""}</div>`][below(5)]).join("");
  const shown = document.body.appendChild(document.createElement("div")), wrong = [];
  shown.innerHTML = list(0);
  const input = shown.querySelector(":scope > input");
  input.focus();
  for (let round = 0; round < 500; round++) {
    const fresh = Object.assign(document.createElement("div"), { innerHTML: list(0) }), markup = fresh.innerHTML;
    patchNode(shown, fresh);
    if (shown.innerHTML !== markup || document.activeElement !== input) wrong.push(markup);
  }
  return wrong;
}"""


@pytest.fixture
def page(page):
    """It refreshes five times as often."""
    page.add_init_script(
        """const realTimeout = setTimeout;
        window.setTimeout = (then, wait) => realTimeout(then, wait === 1500 ? 300 : wait);"""
    )
    return page


def selection(page):
    return page.evaluate("getSelection().toString()")


def test_a_run_is_followed_from_paused_or_cancelled_to_completed_while_text_is_selected(project, provider, site, page):
    provider.reply = lambda _: failure(401, "Incorrect API key")
    assert run_matches(project, "++", "--id", "run", target={"model": "m"}).json["status"] == "paused"
    page.goto(f"{site()}/experiments/run")
    state = page.locator(".title .chip").first
    expect(state).to_contain_text("paused")
    expect(page.locator("#content")).to_contain_text("To go on: evalfleet resume run")
    assert project.cli("cancel", "run").code == 0
    expect(state).to_contain_text("cancelled")
    page.reload()
    page.get_by_role("heading", name="trial").select_text()

    go_on = threading.Event()
    provider.reply = lambda _: go_on.wait(120) and "yes"
    resumed = project.start("resume", "run")
    try:
        expect(state).to_contain_text("running")
        expect(page.get_by_role("link", name="Label")).to_have_count(0)
    finally:
        go_on.set()
    expect(state).to_contain_text("completed")
    expect(page.locator("#metrics")).to_contain_text("100.0%")
    expect(page.get_by_role("link", name="Label")).to_have_attribute("href", "/experiments/run/label")
    assert (resumed.wait(), selection(page)) == (0, "trial")


def test_a_press_the_focus_and_the_scrolling_outlast_a_new_row_in_the_list(project, site, page):
    for n in range(6):
        run_matches(project, "+", "--id", f"run{n}", "--detach")
    page.set_viewport_size({"width": 800, "height": 300})
    page.goto(site())
    tick = page.get_by_label("Compare run1")
    tick.focus()
    top = tick.bounding_box()["y"]
    run_matches(project, "+", "--id", "later", "--detach")
    expect(page.get_by_label("Compare later")).to_be_attached()
    expect(tick).to_be_focused()
    assert tick.bounding_box()["y"] == pytest.approx(top, abs=1)

    page.evaluate("scrollTo(0, 0)")
    page.get_by_role("link", name="later").hover()
    page.mouse.down()
    with page.expect_response(lambda reply: "latest" in reply.text()):
        run_matches(project, "+", "--id", "latest", "--detach")
    page.mouse.up()
    expect(page.locator(".facts")).to_contain_text("later")
    assert page.evaluate(SHUFFLES) == []


def test_an_open_row_and_a_half_filled_form_outlast_new_results(project, provider, site, page):
    run_matches(project, "++", "--id", "old")
    go_on = threading.Event()
    provider.reply = lambda request: (request.text == "q1" or go_on.wait(120)) and "no"
    file = project.experiment(matches("++"), target={"model": "m"}, evaluators=["exact_match"])
    project.cli("run", file, "--id", "new", "--detach")
    running = project.start("resume", "new")
    try:
        page.goto(f"{site()}/compare?base=old&candidate=new")
        row = page.locator(".row").filter(has_text="q1")
        row.locator("summary").first.click()
        page.get_by_label("Metric").select_option("exact_match")
        page.get_by_label("Metric").focus()
    finally:
        go_on.set()
    expect(page.locator(".row > summary code")).to_have_text(["e0", "e1"])
    expect(page.locator(".row[open] > summary code")).to_have_text(["e1"])
    expect(page.get_by_label("Metric")).to_have_value("exact_match")
    expect(page.get_by_label("Metric")).to_be_focused()
    assert running.wait() == 0


def test_a_search_that_is_being_typed_and_a_marked_match_outlast_new_rows(project, provider, site, page):
    provider.reply = lambda request: "yes indeed" if request.text == "q1" else failure(401, "Incorrect API key")
    assert run_matches(project, "++", "--id", "run", target={"model": "m"}).json["status"] == "paused"
    page.goto(f"{site()}/experiments/run/rows?q=indeed")
    search, answer = page.get_by_label("Search"), page.locator(".row[open] .assistant .text")
    page.locator(".row > summary").click()
    answer.select_text()
    assert project.cli("cancel", "run").code == 0
    expect(page.locator(".title .chip").first).to_contain_text("cancelled")
    assert selection(page) == "yes indeed"

    search.fill("half")
    search.press("ArrowLeft")
    provider.reply = lambda _: "indeed"
    project.cli("resume", "run")
    expect(page.locator(".row")).to_have_count(2)
    page.keyboard.type("-")
    expect(search).to_have_value("hal-f")
    expect(answer.locator("mark")).to_have_text(["indeed"])


def test_a_page_that_has_had_no_news_asks_less_often_until_it_has_some(project, site, open_page):
    run_matches(project, "+", "--id", "run", "--detach")
    page = open_page()
    page.add_init_script(
        """const realTimeout = setTimeout;
        window.waits = [];
        window.setTimeout = (then, wait) => (waits.push(wait), realTimeout(then, 0));"""
    )
    page.goto(site())
    wait_until(lambda: page.evaluate("waits.includes(10000)"))
    assert project.cli("cancel", "run").code == 0
    wait_until(lambda: page.evaluate("waits.lastIndexOf(1500) > waits.indexOf(10000)"))


def test_it_says_why_it_is_out_of_date_and_recovers(project, site, page):
    run_matches(project, "+", "--id", "run", "--detach")
    page.goto(f"{site(TOKEN)}/experiments/run")
    page.get_by_label("EVALFLEET_TOKEN").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()
    notice, state = page.locator("#stale"), page.locator(".title .chip").first
    expect(state).to_contain_text("queued")

    for answer in (lambda route: route.abort(), lambda route: route.fulfill(status=502, body="Bad gateway")):
        page.route("**/experiments/run", answer)
        expect(notice).to_be_visible()
        expect(notice).to_contain_text("The server does not answer")
        page.unroute_all()
        expect(notice).to_be_hidden()
    cookies = page.context.cookies()
    page.context.clear_cookies()
    expect(notice).to_contain_text("Your session has ended")
    page.context.add_cookies(cookies)
    assert project.cli("cancel", "run").code == 0
    expect(state).to_contain_text("cancelled")
    expect(notice).to_be_hidden()
    assert project.cli("delete", "run").code == 0
    expect(notice).to_contain_text("Not found")
    expect(state).to_contain_text("cancelled")


def test_the_waiting_page_gives_way_to_the_figures_and_never_takes_their_place(project, site, page, monkeypatch):
    run_matches(project, "+-", "--id", "run", "--detach")
    go_on, distributions_of = threading.Event(), reader.distributions_of
    monkeypatch.setattr(reader, "LARGE", 2)
    monkeypatch.setattr(reader, "distributions_of", lambda *given: go_on.wait(120) and distributions_of(*given))
    page.goto(f"{site()}/experiments/run")
    expect(page.get_by_role("heading", name="Computing the figures")).to_be_visible()
    go_on.set()
    state = page.locator(".title .chip").first
    expect(state).to_contain_text("queued")

    go_on.clear()
    assert project.cli("cancel", "run").code == 0
    for _ in range(2):  # the first has been dealt with when the second comes
        page.wait_for_event("response", lambda reply: reply.status == 202)
    assert (state.inner_text(), page.locator("#stale").is_hidden()) == ("queued", True)
    go_on.set()
    expect(state).to_contain_text("cancelled")
