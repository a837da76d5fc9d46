"""A name is suggested only when it is close."""

import pytest

from evalfleet_shared.errors import suggest, unreadable_file

KNOWN = ["exact_match", "threshold", "question", "cost", "bleu", "judge_v1", "queries", "f1", "relevance", "reference"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("treshold", "threshold"),
        ("questoin", "question"),
        ("Exact-Match", "exact_match"),
        ("exact", "exact_match"),
        ("query", "queries"),
        ("blue", "bleu"),
        ("refrense", "reference"),
        *((far, None) for far in ("host", "judge_v2", "f2", "regex_match", "resilience", "duration", "")),
    ],
)
def test_a_name_is_suggested_only_when_it_is_close(given, meant):
    assert suggest(given, KNOWN) == (f"Did you mean {meant!r}?" if meant else f"Choose from: {', '.join(KNOWN)}.")


@pytest.mark.parametrize(("given", "is_close"), [("tets.jsonl", True), ("test.json", True), ("best.jsonl", False)])
def test_a_shared_suffix_does_not_make_files_alike(tmp_path, given, is_close):
    (tmp_path / "test.jsonl").touch()
    problem = unreadable_file(tmp_path / given, FileNotFoundError(2, "No such file"))
    assert problem.fix == ("Did you mean 'test.jsonl'?" if is_close else "")


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [
        (["resmue"], "No such command 'resmue'. Did you mean 'resume'?"),
        (["leader"], "No such command 'leader'. Did you mean 'leaderboard'?"),
        (["remove"], "No such command 'remove'."),
        (["run", "a.yaml", "--limt"], "No such option: --limt (Possible options: --limit)"),
        (["run", "a.yaml", "--bar"], "No such option: --bar"),
        (["run", "--id", "--odd", "--json", "--samp=1"], "No such option: --samp (Possible options: --sample)"),
    ],
)
def test_so_is_a_command_or_a_flag(project, arguments, ending):
    outcome = project.cli(*arguments)
    assert (outcome.code, outcome.stderr.splitlines()[-1]) == (2, f"Error: {ending}")
