"""Every page and report can be read at a phone's width, and the focus is always in sight."""

import pytest

from decisions.recorded import matches

NAME = "a_metric_with_a_name_that_is_much_longer_than_a_phone_is_wide"

# Returns the texts that reach beyond the screen or their card, or that are hidden.
CUT_OFF = """() => [...document.querySelectorAll("tbody :is(th, td), .verdict, .tiles dd, .chip, figcaption, .date")]
  .filter((each) => each.textContent.trim() && !each.closest("details:not([open]) > :not(summary), [hidden]"))
  .filter((each) => {
    const { left, right, width } = each.getBoundingClientRect();
    const edge = each.parentElement.closest(".card")?.getBoundingClientRect().right ?? innerWidth;
    return !width || left < 0 || right > Math.min(edge, innerWidth) + 1 || each.scrollWidth > Math.ceil(width) + 1;
  }).map((each) => each.textContent.trim())"""

# Returns what covers the focused element. Of one that is taller than the screen, any part will do.
COVERED = """() => {
  const focused = document.activeElement, box = focused.getClientRects()[0];
  if (focused === document.body) return "end";
  const isTall = box.height > innerHeight / 2, x = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
  const heights = isTall ? [0.3, 0.5, 0.7].map((share) => share * innerHeight) : [box.top + 3, box.bottom - 3];
  const seen = heights.map((y) => focused.contains(document.elementFromPoint(x, y)));
  return (isTall ? seen.some(Boolean) : seen.every(Boolean)) ? "" : focused.outerHTML.slice(0, 120);
}"""


@pytest.fixture
def addresses(project, site):
    keys = {"evaluators": [{"exact_match": {"key": NAME}}, "chrf"], "gate": [{"metric": NAME, "pass_rate": 0.9}]}
    topics = {"topic": ["billing", "shipping"] * 3}
    project.run(matches("+++++-", **topics), "--id", "old", **keys)
    project.run(
        matches("+--?-+", **topics), "--id", "new-with-an-id-as-long-as-a-schedule-gives-20270101T0100Z", **keys
    )
    for n in range(3):
        project.run(matches("+"), "--id", f"waiting{n}", "--detach", name="later", **keys)
    assert project.cli("report", "trial", "--baseline", "old", "-o", "report.html").code == 0
    project.cli("leaderboard", "old", "trial", "-o", "board.html")
    paths = "/ /experiments/trial?by=topic /experiments/trial/rows /experiments/trial/rows/1 /trends /fleet"
    paths += " /compare?base=old&candidate=trial /leaderboard?id=old&id=trial"
    address = site()
    return [address + path for path in paths.split()] + [
        (project.folder / name).as_uri() for name in ("report.html", "board.html")
    ]


def test_no_figure_is_cut_off_on_a_phone_and_the_focus_is_never_under_a_bar(addresses, page):
    for address in addresses:
        assert page.goto(address).ok
        for width in (1280, 960, 768, 375):
            page.set_viewport_size({"width": width, "height": 500})
            overflow = page.evaluate("document.documentElement.scrollWidth") - width
            assert (page.evaluate(CUT_OFF), overflow) == ([], 0), (address, width)
        if page.get_by_label("Compare old").count():
            page.get_by_label("Compare old").check()  # which makes its bar taller
            page.reload()
        for key in ("Tab", "Shift+Tab"):
            covered = []
            while "end" not in covered:
                page.keyboard.press(key)
                covered.append(page.evaluate(COVERED))
            assert (len(covered) > 3, set(covered)) == (True, {"", "end"}), (address, key)
