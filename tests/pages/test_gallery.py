"""Reports and served pages draw stored and inline images, and load nothing from elsewhere."""

import pytest

from evalfleet_collector.present import gallery
from support.pictures import data_url, png

WEB = "https://images.invalid/bird.png"
SVG = "data:image/svg+xml;base64,PHN2Zy8+"
NAME = """<b onload=alert(1)> "cat's" {{ 7 }}.png"""


@pytest.fixture
def _runs(project):
    project.write(NAME, png(1, 10))
    drawn = [{"type": "image_url", "image_url": {"url": url}} for url in (data_url(png(2, 20)), SVG)]
    rows = [
        {"id": "a", "query": "What?", "photo": [NAME, WEB], "said": "A cat."},
        {"id": "b", "query": "Draw it.", "photo": NAME, "said": [{"role": "assistant", "content": drawn}]},
    ]
    for name in ("old", "new"):
        assert (
            project.run(rows, "--id", name, target={"column": "said", "images": "photo"}, evaluators=["has_image"]).code
            == 0
        )


@pytest.mark.usefixtures("_runs")
def test_each_page_draws_its_images_and_only_links_to_one_on_the_web(project, page, site):
    assert project.cli("report", "new", "-o", "report.html").code == 0
    assert project.cli("leaderboard", "old", "new", "-o", "board.html").code == 0
    files, asked, complaints = [project.folder / name for name in ("report.html", "board.html")], [], []
    assert all(file.read_text().count(data_url(image)) == 1 for file in files for image in (png(1, 10), png(2, 20)))
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    for address in (*(file.as_uri() for file in files), f"{site()}/experiments/new/rows"):
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        widths = "(all) => Promise.all(all.map((i) => (i.loading = 'eager', i.decode().then(() => i.naturalWidth))))"
        assert set(page.locator("img").evaluate_all(widths)) == {10, 20}
        assert page.get_by_alt_text(NAME).count() == 2 and page.locator(f'a[href="{WEB}"]').count() == 1
    assert complaints == [] and WEB not in asked


@pytest.mark.usefixtures("_runs")
def test_a_report_says_which_images_are_past_its_limit(project, client_for, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_REPORT_BYTES", len(png(1, 10)))
    report = project.cli("report", "new").stdout
    assert report.count('src="data:image') == 1 and report.count("An image is left out, since") == 1
    assert client_for().get(f"/images/{'0' * 64}").status_code == 404
    assert client_for(token="a token of the test's own making").get(f"/images/{'0' * 64}").status_code == 401
