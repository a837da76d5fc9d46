"""The report and the pages of an experiment that judges pairs of answers."""

import json
import re

import pytest
from playwright.sync_api import expect

from evalfleet_collector.analysis.summary.models import PairwiseSummary, Preference
from evalfleet_collector.present.documents.pairwise import pairwise_verdict
from evalfleet_shared.records.pairwise import DEFAULT_CRITERIA
from pages.rows_views import both_views, fits_a_phone, listed

PAIRS = {f"won{n}": ("poor", "good") for n in range(10)} | {"lost": ("good", "poor"), "tied": ("fair", "fine")}


def judged(project, provider, *arguments, pairs=PAIRS, **keys):
    def reply(request):
        a, b = (re.search(rf"<answer_{letter}-\w+>\n(.*)", request.text)[1] for letter in "AB")
        return json.dumps({"reasoning": "Kinder.", "score": "A" if a == "good" else "B" if b == "good" else "tie"})

    provider.reply = reply
    for side, name in enumerate(("old", "new")):
        rows = [{"id": id, "query": f"Ask {id}", "said": said[side]} for id, said in pairs.items()]
        project.run(rows, "--id", name, name=name, **keys)
    return project.cli("compare", *arguments, "--judge", "grader", "--json").json["comparisons"][0]["pairwise"]["id"]


def test_the_headline_names_the_winner_over_the_criteria(project, provider, site, page, hostile):
    id = judged(project, provider, "old", "new", "--criteria", hostile)
    for _ in both_views(project, site, page, id, by=""):
        headline = "new beats old: a win rate of 87.5% (95% interval "
        expect(page.locator(".verdict.good h2")).to_contain_text(headline)
        expect(page.locator(".verdict")).to_contain_text("won 10, lost 1 and tied 1")
        expect(page.locator(".verdict")).to_contain_text(f"Criteria: {hostile}")
        assert fits_a_phone(page)
    expect(page.locator(".tabs a")).to_have_text(["Overview", "Rows", "History"])
    page.get_by_label("1 losses on preference").click()
    expect(page.locator(".row summary code")).to_have_text(["lost"])


def test_a_base_that_wins_is_named_first(project, provider):
    id = judged(project, provider, "new", "old")
    assert "<error" not in project.cli("report", id, "--format", "junit").stdout
    shown = " ".join(project.cli("show", id).stdout.split())
    assert "new beats old: a win rate of 87.5%" in shown
    assert re.search(r"candidate's win rate.* preference 12\.5%", shown)
    assert "The candidate, old, won 1, lost 10" in shown and DEFAULT_CRITERIA in shown


def test_too_few_pairs_have_no_winner(project, provider):
    id = judged(project, provider, "old", "new", pairs={"a": ("poor", "good"), "b": ("poor", "good")})
    assert "No clear winner: new has a win rate of 100.0%" in project.cli("show", id).stdout


def test_pairs_are_shown_side_by_side_and_filtered_by_their_result(project, provider, site, page):
    id = judged(project, provider, "old", "new", repetitions=2)
    expected = {"win": [name for name in PAIRS if "won" in name], "loss": ["lost"], "tie": ["tied"], "errored": []}
    for view in both_views(project, site, page, id):
        for outcome, ids in expected.items():
            assert sorted(view.filter(outcome=outcome)) == sorted(ids * 2)
            assert listed(project, "--outcome", outcome, experiment=id) == sorted(ids * 2)
        assert view.filter("agree", outcome="") == []
        assert view.filter("fair", metric="preference", outcome="tie") == ["tied"] * 2
        view.filter("", outcome="loss")
        row = view.rows.first
        expect(row.locator("summary .chip")).to_have_text("✕ loss")
        row.locator("summary").click()
        sides = [each.split() for each in row.locator(".answers > div").all_inner_texts()]
        assert sides == [["Base:", "old", "assistant", "good"], ["Candidate:", "new", "assistant", "poor"]]
        expect(row).to_contain_text("The judge chose the base in both orders.")
        assert not re.search(r'[{\["]|_orders', row.text_content())
        assert fits_a_phone(page)
    refused = project.cli("rows", "new", "--outcome", "win")
    assert (refused.code, "compare --judge" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("preferred", "headline"),
    [
        (("candidate", None), "a wins 1 of 2 comparisons"),
        (("base", "base"), "old wins 2 of 2 comparisons"),
        (("candidate", "base"), "No single winner"),
        ((None, None), "No single winner"),
    ],
)
def test_the_headline_of_several_candidates_claims_only_what_was_compared(preferred, headline):
    preferences = {name: Preference(candidate=name, preferred=side) for name, side in zip("ab", preferred, strict=True)}
    summary = PairwiseSummary(id="judged", base="old", pairs=0, left_out=0, preferences=preferences)
    assert pairwise_verdict(summary).headline == headline
