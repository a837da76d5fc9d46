"""What the commands that read experiments do with a matrix, and with `previous` and `pinned`."""

from decisions.recorded import matches, run_matches


def run_matrix(project, id, short, long, *flags, **keys):
    rows = [
        row | {"short": row["said"], "long": other["said"]}
        for row, other in zip(*map(matches, (short, long)), strict=True)
    ]
    matrix = {"target.column": ["short", "long"]}
    return project.run(rows, "--id", id, *flags, matrix=matrix, evaluators=["exact_match"], **keys)


def compared(project, *names):
    found = project.cli("compare", *names, "--json").json["comparisons"]
    return [(each["base"], each["candidate"], each["metrics"]["exact_match"]["delta"]) for each in found]


def refusal(project, *arguments):
    outcome = project.cli(*arguments)
    assert (outcome.code, outcome.stdout) == (2, "")
    return outcome.stderr


def test_compare_takes_previous_and_pinned(project):
    run_matches(project, "++++", "--id", "first")
    assert "first has no previous run" in refusal(project, "compare", "previous", "first")
    run_matches(project, "++--", "--id", "second")
    run_matches(project, "+", "--id", "smoke", "--limit", 1)
    run_matches(project, "+---", "--id", "third")
    assert compared(project, "previous", "trial", "second") == [("second", "third", -0.25), ("first", "second", -0.5)]
    assert "third has no pinned baseline" in refusal(project, "compare", "pinned", "trial")
    project.cli("pin", "first")
    assert compared(project, "pinned", "trial") == [("first", "third", -0.75)]
    assert "as BASE" in refusal(project, "compare", "trial", "previous")


def test_each_variant_is_compared_and_gated_against_the_one_with_its_labels(project, any_store):
    good, bad = "+" * 12, "-" * 12
    run_matrix(project, "old", good, bad)
    run_matrix(project, "new", bad, bad)
    pairs = [("old-short", "new-short", -1), ("old-long", "new-long", 0)]
    assert compared(project, "old", "new") == compared(project, "previous", "trial") == pairs
    assert compared(project, "old-long", "old") == [("old-long", "old-short", 1)]
    assert "Both sides are the same run" in refusal(project, "compare", "trial", "new")

    assert "has no gate" in refusal(project, "gate", "new")
    drop = ["--rule", "metric: exact_match, max_drop: 0.3"]
    for choice in ([], ["--baseline", "old"]):
        judged = project.cli("gate", "new", *drop, *choice, "--json")
        verdicts = [(each["id"], each["baseline"], each["verdict"]) for each in judged.json["variants"]]
        assert (judged.code, judged.json["verdict"]) == (1, "fail")
        assert verdicts == [("new-short", "old-short", "fail"), ("new-long", "old-long", "pass")]
    assert "Gate: nothing was checked\nOf 2 variants: 2 unchecked." in project.cli("gate", "old", *drop).stdout
    assert project.cli("gate", "new", "--rule", "metric: exact_match, mean: 0").code == 0

    run_matches(project, good, "--id", "plain")
    assert "no variant with the labels of plain" in refusal(project, "compare", "old", "plain")


def test_a_piped_list_keeps_every_column_in_its_place_however_wide(project):
    id, name = "i" * 60, "n" * 90
    run_matches(project, "+-", "--id", id, name=name, gate=[{"metric": "exact_match", "mean": 0.5}])
    headings, _, row = (line.split() for line in project.cli("list").stdout.splitlines())
    assert headings == ["id", "created", "status", "done", "errored", "verdict", "name", "score", "metric"]
    assert row[:1] + row[3:] == [id, "completed", "2/2", "0", "pass", name, "0.500", "exact_match"]


def test_a_matrix_is_listed_pinned_and_deleted_whole(project):
    def listed(*name):
        return [(entry["id"], entry["matrix"], entry["pinned"]) for entry in project.cli("list", *name, "--json").json]

    run_matrix(project, "done", "++", "+-")
    run_matrix(project, "waiting", "++", "+-", "--detach")
    status = project.cli("status", "waiting", "--json").json["experiments"]
    assert [(each["variant"], each["status"]) for each in status] == [
        ({"target.column": "short"}, "queued"),
        ({"target.column": "long"}, "queued"),
    ]
    assert project.cli("gate", "waiting", "--rule", "metric: exact_match, mean: 0").code == 3
    project.cli("resume", "waiting-short")
    assert "waiting-long is not complete" in refusal(project, "pin", "waiting")
    assert project.cli("pin", "done").code == 0
    assert listed("trial") == [
        ("waiting-long", "waiting", False),
        ("waiting-short", "waiting", False),
        ("done-long", "done", True),
        ("done-short", "done", True),
    ]

    project.cli("pin", "done-short", "--clear")
    assert project.cli("delete", "waiting", "--json").json["variants"] == ["waiting-short", "waiting-long"]
    assert "done-long is the pinned baseline" in refusal(project, "delete", "done")
    assert len(listed()) == len(listed("--limit", 10**20)) == 2
    project.cli("delete", "done-short")
    assert "Deleted, and so not ranked: 1 of the 2 variants" in project.cli("show", "done").stdout
    assert "Deleted, and so not judged" in project.cli("gate", "done", "--rule", "metric: exact_match, mean: 0").stdout
