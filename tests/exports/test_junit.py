"""JUnit XML."""

from xml.etree import ElementTree

from support.provider import failure


def junit(project):
    outcome = project.cli("report", "trial", "--format", "junit")
    root = ElementTree.fromstring(outcome.stdout.encode())
    for part in (root, *root):
        counted = [len(part.findall(f".//{tag}")) for tag in ("testcase", "failure", "error", "skipped")]
        assert counted == [int(part.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    return [{case.get("name"): next(iter(case), None) for case in suite} for suite in root]


def tags(cases):
    return [None if result is None else result.tag for result in cases.values()]


def test_rules_and_items_are_cases_and_answers_stay_text(project):
    hostile = "]]></failure><b a='1'>&amp; 北京\x00\x1b[31m\uffff"
    rows = [{"id": "ok", "said": "yes"}, {"id": '"<&\x08', "said": hostile}, {"id": "absent"}]
    gate = [{"metric": "exact_match", "pass_rate": bar} for bar in (0.3, 0.5, 0.9)]
    gate.append({"metric": "exact_match", "max_drop": 0})
    rows = [{"query": "q", "reference": "yes", **row} for row in rows]
    project.run(rows, evaluators=["exact_match"], gate=gate, max_errors=0.5)
    rules, items = junit(project)
    assert tags(rules) == [None, None, "error", "failure", "skipped"]
    assert tags(items) == [None, "failure", "error"]
    failed = items['"<&\\x08']
    assert (failed.get("message"), len(failed)) == ("exact_match is false", 0)
    assert "answer: ]]></failure><b a='1'>&amp; 北京\\x00\\x1b[31m\\uffff" in failed.text


def test_an_unfinished_experiment_is_an_error_not_a_pass(project, provider):
    provider.reply = lambda _: failure(401, "Incorrect API key")
    project.run([{"id": "a", "query": "a"}], target={"model": "m"}, repetitions=2)
    rules, items = junit(project)
    assert (tags(rules), tags(items), list(items)) == (["error"], ["skipped"] * 2, ["a [0]", "a [1]"])
