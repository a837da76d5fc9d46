"""Trends mark the runs whose points could mislead, and no chart draws a shape that cannot exist."""

import re
from datetime import datetime

import pytest
from playwright.sync_api import expect

from decisions.recorded import run_scores
from evalfleet_collector.analysis.distributions import Bin
from evalfleet_collector.analysis.trends import Point, Run, Trend
from evalfleet_collector.present.documents.trends import chart_of
from evalfleet_collector.present.html import environment


def chart(means, times):
    common = {"total": 1, "errored": 0, "new_dataset": False}
    runs = [Run(id=str(n), created_at=datetime.fromisoformat(t), examples=1, **common) for n, t in enumerate(times)]
    common |= {"failed": False, "ci95": None, "pass_rate": None, "scored": 1}
    points = [Point(id=run.id, created_at=run.created_at, mean=m, **common) for run, m in zip(runs, means, strict=True)]
    return chart_of(Trend(higher_is_better=True, points=points), runs, {})


def test_a_run_with_errors_or_other_examples_is_marked_and_explained(project, site, page):
    good, complaints = {"a": 0.5}, []
    run_scores(project, [good] * 4, "--id", "first")
    run_scores(project, [good, "error", "error", "error"], "--id", "shaky")
    run_scores(project, ["error"] * 4, "--id", "broken")
    run_scores(project, [good] * 5, "--id", "grown")
    rows = [{"id": "other", "query": "q", "said": "a", "scores": {"a": -3.0}}]
    project.run(rows, "--id", "unrelated", evaluators=[{"function": "checks:given"}])
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(f"{site()}/trends")
    figure = page.locator("figure").filter(has=page.get_by_role("heading", name="a", exact=True))
    expect(figure.locator("a > title")).to_contain_text(
        ["4/4 scored", "1/4 scored, 3 errored", "not scored", "1 example added and 0 removed", "no example in common"]
    )
    marks = figure.locator("a").evaluate_all("all => all.map(a => `${a.classList} ${a.lastElementChild.classList}`)")
    assert marks == [" dot", "unsure ring", "unsure cross", " dot", "unsure dot"]
    expect(figure.locator(".path")).to_have_count(1)
    dates = figure.locator(".date").all_text_contents()
    assert len(set(dates)) == len(dates) == 3
    expect(page.locator("#cautions tbody th")).to_have_text(["unrelated", "grown", "broken", "shaky"])
    page.get_by_role("link", name="3 of 4 items").click()
    expect(page.locator(".row")).to_have_count(3)
    assert complaints == []


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (["2026-03-01 09:00", "2026-03-02 09:00"], ["Mar 01 ", "Mar 02 "]),
        (["2025-03-01 09:00", "2026-03-01 09:00"], ["Mar 01 2025", "Mar 01 2026"]),
        (["2026-03-01 09:00", "2026-03-01 17:30"], ["Mar 01 09:00", "Mar 01 17:30"]),
        (["2026-03-01 09:00:01", "2026-03-01 09:00:02"], ["Mar 01 09:00:01", "Mar 01 09:00:02"]),
        (["2026-03-01 09:00", "2026-03-01 09:00"], ["Mar 01 run 1", "Mar 01 run 2"]),
    ],
)
def test_no_two_runs_share_a_label(times, labels):
    assert [" ".join(lines) for _, lines in sorted(chart([0, 1], times).labels.items())] == labels


@pytest.mark.parametrize("means", [[0], [1, 1], [0.3, None, 0.30000000000000004], [-5, 1e9], [1e-9, 3e-9], [-2, -2]])
def test_a_trend_has_an_axis_that_spans_its_points(means):
    ticks = chart(means, ["2026-03-01"] * len(means)).ticks
    assert 2 <= len({f"{tick:g}" for tick in ticks}) == len(ticks) <= 7
    assert all(ticks[0] - 1e-12 <= mean <= ticks[-1] + 1e-12 for mean in means if mean is not None)


def test_a_lone_point_has_an_axis_that_is_not_magnified():
    assert chart([0.9], ["2026-03-01"]).ticks == pytest.approx([0.9, 1])


def test_no_bar_of_a_histogram_has_a_negative_size():
    histogram = environment().get_template("parts.html").module.histogram
    for tallest in range(1, 50):
        for count in range(tallest + 1):
            drawn = histogram([Bin(0, 0, count, failed=count), Bin(1, 1, tallest)])
            assert min(map(float, re.findall(r'(?:height|width)="([^"]+)"', drawn))) >= 0, (count, tallest)
