"""The report and the web pages, as people use them."""

from playwright.sync_api import expect

TOKEN = "a token of the test's own making"
RED = "rgb(179, 35, 28)"


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_report_whose_answers_hold_script_tags_can_be_filtered_and_opened(project, two_nights, page, hostile):
    assert project.cli("report", "new", "-o", "report.html").code == 0
    address, asked, complaints = (project.folder / "report.html").as_uri(), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    expect(page.get_by_role("heading", name="Gate: fail")).to_be_visible()

    section, shown = page.locator("#rows"), page.locator("#rows .row:visible")
    expect(shown).to_have_count(12)
    section.get_by_label("Outcome").select_option("passed")
    expect(shown).to_have_count(4)
    section.get_by_label("Outcome").select_option("failed")
    section.get_by_label("Metric").select_option("exact_match")
    expect(shown).to_have_count(8)
    section.get_by_label("Search").fill("nowhere")
    expect(section.get_by_text("No row matches")).to_be_visible()
    section.get_by_label("Search").fill("问题 7")
    expect(section.locator("output")).to_have_text("1 of 12 match")

    answer = shown.locator(".message.assistant .text")
    expect(answer).to_be_hidden()
    shown.locator("summary").first.press("Enter")
    expect(answer).to_be_visible()
    expect(answer).to_have_text(hostile)
    expect(shown.locator(".fields").first).to_contain_text("ships in 7 days")

    page.locator("#changes").get_by_label("Outcome").select_option("improved")
    expect(page.locator("#changes .row:visible summary code")).to_have_text(["q8"])
    assert page.locator("img, script").count() == 1
    assert fits_a_phone(page)
    assert (asked, complaints) == ([address], [])

    project.run([{"query": "q", "said": "a", "reference": "a"}] * 60, name="long", evaluators=["exact_match"])
    assert project.cli("report", "long", "-o", "report.html").code == 0
    page.goto(address)
    expect(shown).to_have_count(50)
    page.get_by_role("button", name="Show more").click()
    expect(shown).to_have_count(60)


def test_from_signing_in_through_the_list_and_a_comparison_to_a_regressed_row(project, two_nights, site, page, hostile):
    later = project.experiment([{"query": "q", "said": "a", "reference": "a"}], "later", evaluators=["exact_match"])
    assert project.cli("run", later, "--detach", "--id", "waiting").code == 0
    page.goto(site(TOKEN))
    page.get_by_label("EVALFLEET_TOKEN").fill(TOKEN)
    page.get_by_role("button", name="Sign in").click()

    page.get_by_label("Compare new").check()
    expect(page.get_by_role("button", name="Compare")).to_be_disabled()
    page.get_by_label("Compare old").check()
    waiting = page.get_by_role("row").filter(has_text="waiting")
    expect(waiting).to_contain_text("0/1")
    assert project.cli("cancel", "waiting").code == 0
    expect(waiting).to_contain_text("cancelled")  # with no reload, and the ticks stay
    page.get_by_role("button", name="Compare").click()

    expect(page.locator(".facts")).to_contain_text("Base old")
    expect(page.locator("tr.worse")).to_contain_text("-0.583")
    page.get_by_label("8 regressed on exact_match").click()
    expect(page.locator(".row")).to_have_count(8)
    row = page.locator(".row.regressed").filter(has_text="问题 3")
    expect(row.locator("summary .after")).to_have_css("color", RED)
    row.locator("summary").first.click()
    before, after = (row.locator(f".detail .{side} .assistant .text") for side in ("before", "after"))
    assert (before.inner_text(), after.inner_text()) == ("ships in 3 days", "ships in 3 weeks")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    expect(after.locator("mark")).to_have_text("weeks")
    assert fits_a_phone(page)

    row.get_by_role("link", name="Open this row in full").last.click()
    expect(page.get_by_role("heading", name="Example q3")).to_be_visible()
    expect(page.locator(".message").first).to_contain_text(hostile)
