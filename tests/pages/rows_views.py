"""An experiment's rows in a browser, in a report and on a served page alike."""

from urllib.parse import urlencode


class Rows:
    """The list of rows. A report filters as one types, and a served page when its form is sent."""

    def __init__(self, page, is_served):
        self.page, self.is_served = page, is_served
        self.section = page.locator("main" if is_served else "#rows")
        self.rows = self.section.locator(".row:visible")

    def field(self, label):
        return self.section.get_by_label(label, exact=True)

    def filter(self, search=None, **choices):
        if search is not None:
            self.field("Search").fill(search)
        for label, value in choices.items():
            self.field(label.capitalize()).select_option(value)
        if self.is_served:
            with self.page.expect_navigation():
                self.page.get_by_role("button", name="Filter").click()
        return self.ids()

    def ids(self):
        return self.rows.locator("> summary code").all_text_contents()

    def row(self, example_id):
        return self.rows.filter(has=self.page.locator(f"> summary code[title='{example_id}']"))

    def open(self, example_id):
        self.row(example_id).locator("> summary").click()
        return self.row(example_id).locator(".detail")


def both_views(project, site, page, experiment="trial", by=None):
    """Opens the report, and then the served rows. With `by`, a column to slice by or "", it opens the overview."""
    assert project.cli("report", experiment, "-o", "report.html", *(["--by", by] if by else [])).code == 0
    page.goto((project.folder / "report.html").as_uri())
    yield Rows(page, is_served=False)
    path = "/rows" if by is None else f"?{urlencode({'by': by})}"
    page.goto(f"{site()}/experiments/{project.stored(experiment).id}{path}")
    yield Rows(page, is_served=True)


def listed(project, *flags, experiment="trial"):
    """Returns the ids that `rows` finds, sorted."""
    return sorted(row["example_id"] for row in project.cli("rows", experiment, "--json", *flags).json["rows"])


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 375, "height": 700})
    width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(size)
    return width == 375
