"""Each experiment runs its own folder's code, as it is now, whatever else the process has imported."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from evalfleet import evaluate
from evalfleet.runs.runner import Runner
from evalfleet.server.supervisor import Supervisor
from evalfleet_worker.user_code import UserCode
from support.processes import wait_until

ANSWER = "def answer(inputs):\n    import meeting\n    meeting.meet()\n"
READS = "import pathlib\nWORD = pathlib.Path({path!r}).read_text()\ndef answer(inputs): return f'said {{WORD}}'"
# Each layout's target returns WORD, which it reaches in a way of its own.
LAYOUTS = {
    "at the top": {"app.py": f"import helpers\n{ANSWER}    return helpers.word", "helpers.py": "word = 'WORD'"},
    "lazily": {"app.py": f"{ANSWER}    from helpers import word\n    return word", "helpers.py": "word = 'WORD'"},
    "in a package": {
        "app.py": f"import kit.front as front\n{ANSWER}    return front.say()",
        "kit/__init__.py": "",
        "kit/front.py": "def say():\n    from . import back\n    return back.word",
        "kit/back.py": "word = 'WORD'",
    },
    "in a namespace package": {
        "app.py": f"{ANSWER}    import kit.back\n    return kit.back.word",
        "kit/back.py": "word = 'WORD'",
    },
    "dynamically": {
        "app.py": f"import importlib\n{ANSWER}    return importlib.import_module('HELPERS'.lower()).word",
        "helpers.py": "word = 'WORD'",
    },
    "as a resource": {
        "app.py": f"from importlib.resources import files\n{ANSWER}    return (files('kit') / 'word.txt').read_text()",
        "kit/__init__.py": "",
        "kit/word.txt": "WORD",
    },
    "in a thread": {
        "app.py": "from concurrent.futures import ThreadPoolExecutor\n"
        "def say():\n    import helpers\n    return helpers.word\n"
        f"{ANSWER}    with ThreadPoolExecutor() as pool:\n        return pool.submit(say).result()",
        "helpers.py": "word = 'WORD'",
    },
    "through sys.path": {
        "app.py": "import pathlib, sys\nsys.path.append(str(pathlib.Path(__file__).parent / 'src'))\n"
        f"{ANSWER}    import agent\n    return agent.word",
        "src/agent.py": "word = 'WORD'",
    },
    "through a computed sys.path": {
        "app.py": f"import sys\nsys.path += [__file__[:-6] + 'src']\nimport agent\n{ANSWER}    return agent.word",
        "src/agent.py": "word = 'WORD'",
    },
    "through a lazy sys.path": {
        "app.py": "import os, sys\ndef answer(inputs):\n"
        "    sys.path.append(os.path.join(os.path.dirname(__file__), 'src'))\n"
        "    import meeting\n    meeting.meet()\n    import agent\n    return agent.word",
        "src/agent.py": "word = 'WORD'",
    },
    "by a class that is looked up by name": {
        "app.py": f"import pickle, helpers\n{ANSWER}    return pickle.loads(pickle.dumps(helpers.Reply())).inner.word",
        "helpers.py": "from __future__ import annotations\nimport dataclasses, pydantic\n"
        "@dataclasses.dataclass\nclass Inner:\n    word: str = 'WORD'\n"
        "class Reply(pydantic.BaseModel):\n    inner: Inner = Inner()",
    },
}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture(autouse=True)
def meeting(monkeypatch):
    """Every target calls `meet`, which a test may replace with a barrier."""
    monkeypatch.setitem(sys.modules, "meeting", module := SimpleNamespace(meet=lambda: None))
    return module


def write(project, folder, layout, word):
    for name, source in layout.items():
        project.write(f"{folder}/{name}", source.replace("WORD", word))


def queue(project, folder):
    project.write(f"{folder}/rows.jsonl", '{"query": "q"}\n')
    file = project.write(f"{folder}/e.yaml", f"name: {folder}\ndataset: rows.jsonl\ntarget: {{function: 'app:answer'}}")
    assert project.cli("run", file, "--detach").code == 0


def serve(project):
    with project.store() as db:
        supervisor = Supervisor(Runner(db, has_notifier=True))
        supervisor.turn()
        wait_until(lambda: supervisor.idle)


def said(project, name):
    return [row["response"] for row in project.export(name)]


def answer_of(target="app:answer"):
    [row] = results = evaluate({"function": target}, [{"query": "q"}])
    return row["run"].outputs["output"], results.summary


@layouts
def test_serve_runs_each_project_s_own_code_at_the_same_time_and_after_an_edit(project, meeting, layout):
    meeting.meet = threading.Barrier(2, timeout=20).wait
    for words in ({"one": "red", "two": "tan"}, {"one": "sky", "two": "sea"}):
        for folder, word in words.items():
            write(project, folder, layout, word)
            queue(project, folder)
        serve(project)
        assert {folder: said(project, folder) for folder in words} == {key: [word] for key, word in words.items()}


@pytest.mark.parametrize("first", ["beside", "second/inside"])
def test_a_folder_that_one_project_adds_to_the_path_while_another_is_imported_stays_its_own(project, meeting, first):
    layout = LAYOUTS["through a lazy sys.path"]
    write(project, first, layout, "red")
    write(project, "second", layout | {"app.py": f"import meeting\nmeeting.imported()\n{layout['app.py']}"}, "tan")
    with (
        UserCode(project.folder / first, None, ["app:answer"]) as one,
        UserCode(project.folder / "second", None, ["app:answer"]) as two,
        ThreadPoolExecutor() as pool,
    ):
        answer, said_meanwhile = one.function("app:answer"), []
        meeting.imported = lambda: said_meanwhile.append(pool.submit(answer, {}).result())
        assert (two.function("app:answer")({}), said_meanwhile) == ("tan", ["red"])
        assert first != "beside" or str(project.folder / "beside/src") in sys.path


@layouts
def test_runs_in_one_script_follow_the_folder_and_its_edits(project, monkeypatch, layout):
    for folder, word in [("one", "red"), ("two", "tan"), ("two", "sea"), ("one", "red")]:
        write(project, folder, layout, word)
        monkeypatch.chdir(project.folder / folder)
        assert answer_of()[0] == word


@pytest.mark.parametrize("together", [True, False])
def test_a_project_that_lacks_a_module_is_not_given_another_s(project, meeting, together):
    write(project, "one", LAYOUTS["at the top"], "red")
    project.write("two/app.py", LAYOUTS["lazily"]["app.py"])
    queue(project, "one")
    if together:
        meeting.meet = threading.Barrier(2, timeout=20).wait
    else:
        serve(project)
    queue(project, "two")
    serve(project)
    assert said(project, "one") == ["red"]
    assert "No module named 'helpers'" in project.cli("show", "two", "--json").json["errors"][0]["cause"]


def test_an_edit_that_a_lazy_import_takes_in_mid_run_is_warned_of(project, meeting):
    project.write("helpers.py", "word = 'red'")
    project.write("app.py", f"{ANSWER}    return inputs['query'] == 'late' and __import__('helpers').word")
    meeting.meet = lambda: project.write("helpers.py", "word = 'tan'")
    results = evaluate({"function": "app:answer"}, [{"query": "early"}, {"query": "late"}], max_concurrency=1)
    digest = results.summary.provenance.code_digest
    assert [row["run"].outputs["output"] for row in results] == [False, "tan"]
    assert f"2 versions of your code ({digest}, {digest}-edited)" in results.summary.warnings[0]
    assert not answer_of()[1].provenance.code_digest.endswith("edited")


@pytest.mark.parametrize(
    ("file", "module"),
    [
        ("'made/solution.py'", "importlib.reload(importlib.import_module('made.solution'))"),
        ("f'made/{name}.py'", "importlib.import_module(f'made.{name}')"),
    ],
    ids=["one file", "a file for each row"],
)
def test_a_module_that_a_function_writes_is_run_as_written(project, monkeypatch, file, module):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    project.write("made/__init__.py", "")
    source = f"""
        import importlib, pathlib, sys
        def answer(inputs):
            name, word = inputs["query"].split()
            pathlib.Path({file}).write_text(f"word = {{word!r}}")
            importlib.invalidate_caches()
            sys.modules.pop(f"made.{{name}}", None)
            return {module}.word
        """
    project.write("app.py", source)
    for words in (["red", "tan"], ["sky", "sea"]):
        rows = [{"query": f"row{number} {word}"} for number, word in enumerate(words)]
        results = evaluate({"function": "app:answer"}, rows, max_concurrency=1)
        assert [row["run"].outputs["output"] for row in results] == words


def test_a_module_that_appears_later_is_picked_up(project):
    project.write(
        "app.py", f"try:\n    from local import word\nexcept ImportError:\n    word = 'red'\n{ANSWER}    return word"
    )
    assert answer_of()[0] == "red"
    project.write("local.py", "word = 'tan'")
    assert answer_of()[0] == "tan"


def test_unchanged_code_is_imported_once_and_under_its_own_name(project, meeting):
    meeting.imports = []
    project.write("app.py", f"import meeting\nmeeting.imports.append(__name__)\n{ANSWER}    return 'a'")
    answer_of()
    project.write("unrelated.py", "")
    answer_of()
    assert meeting.imports == ["app"]


def test_a_script_shares_its_own_modules_and_keeps_them(project, monkeypatch):
    write(project, "one", LAYOUTS["at the top"], "red")
    write(project, "two", LAYOUTS["at the top"], "tan")
    monkeypatch.syspath_prepend(project.folder / "one")
    app, helpers = map(importlib.import_module, ("app", "helpers"))
    helpers.word = "set by the script"
    for folder, word in [("one", "set by the script"), ("two", "tan"), ("one", "set by the script")]:
        monkeypatch.chdir(project.folder / folder)
        assert answer_of()[0] == word
    project.write("one/helpers.py", "word = 'sea'")
    assert answer_of()[0] == "sea"
    assert (sys.modules["app"], sys.modules["helpers"], app.answer({})) == (app, helpers, "set by the script")
    importlib.reload(helpers).word = "set after a reload"
    assert answer_of()[0] == "set after a reload"


def test_a_script_s_own_function_is_not_given_an_earlier_run_s_module(project, monkeypatch):
    write(project, "one", LAYOUTS["lazily"], "red")
    project.write("two/mine.py", LAYOUTS["lazily"]["app.py"])
    project.write("two/helpers.py", "word = 'tan'")
    sys.path.insert(0, str(project.folder / "two"))
    monkeypatch.chdir(project.folder / "one")
    assert answer_of()[0] == "red"
    assert answer_of(importlib.import_module("mine").answer)[0] == "tan"


def test_a_function_that_was_imported_before_an_edit_is_named_by_its_old_digest_with_a_warning(project, monkeypatch):
    write(project, ".", LAYOUTS["at the top"], "red")
    monkeypatch.syspath_prepend(project.folder)
    app = importlib.import_module("app")
    _, first = answer_of(app.answer)
    project.write("helpers.py", "word = 'green'")
    word, second = answer_of(app.answer)
    assert (word, second.provenance, first.warnings) == ("red", first.provenance, [])
    assert "imported helpers before the last edit" in second.warnings[0]
    importlib.reload(app.helpers)
    word, third = answer_of(app.answer)
    assert (word, third.warnings) == ("green", [])
    assert third.provenance != first.provenance


@pytest.mark.parametrize(("edit", "word"), [("word = 'green'", "green"), ("word = 'red'", "red")])
def test_an_edit_between_the_script_s_import_and_its_first_run_is_noticed(project, monkeypatch, edit, word):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write(project, ".", LAYOUTS["at the top"], "red")
    monkeypatch.syspath_prepend(project.folder)
    app = importlib.import_module("app")
    project.write("helpers.py", edit)
    (_, passed), (answer, named) = answer_of(app.answer), answer_of()
    assert answer == word
    assert bool(passed.warnings) == (passed.provenance != named.provenance) == (word == "green")


def test_a_pickle_never_gets_another_project_s_class(project, monkeypatch):
    for folder in ("one", "two"):
        project.write(f"{folder}/helpers.py", f"word = {folder!r}")
    project.write(
        "two/app.py", "import pickle, helpers\ndef answer(inputs):\n    return pickle.loads(b'chelpers\\nword\\n.')"
    )
    monkeypatch.syspath_prepend(project.folder / "one")
    importlib.import_module("helpers")
    monkeypatch.chdir(project.folder / "two")
    word, summary = answer_of()
    assert word is None
    assert "helpers cannot be found by name" in summary.errors[0].cause


def test_a_library_in_the_folder_is_not_loaded_again(project, meeting):
    meeting.imports = []
    project.write("heavy/__init__.py", "import meeting\nmeeting.imports.append(__name__)")
    project.write("heavy-1.0.dist-info/RECORD", "heavy/__init__.py,,\n")
    for word in ("red", "tan"):
        project.write("app.py", f"import heavy\n{ANSWER}    return {word!r}")
        assert answer_of()[0] == word
    assert meeting.imports == ["heavy"]


def test_a_module_may_read_the_data_of_a_library_in_the_folder(project):
    project.write("vendor/words/first.txt", "red")
    project.write("vendor/words-1.0.dist-info/RECORD", "words/first.txt,,\n")
    project.write("app.py", READS.format(path="vendor/words/first.txt"))
    assert answer_of()[0] == "said red"


def test_a_file_that_was_empty_at_import_is_read_again_once_it_is_written(project):
    project.write("app.py", READS.format(path="word.txt"))
    for word in ("", "red"):
        (project.folder / "word.txt").write_text(word)
        assert answer_of()[0] == f"said {word}"


def test_a_file_that_was_missing_at_import_is_read_once_it_is_there(project):
    project.write(
        "app.py",
        """
        import pathlib
        try:
            WORD = pathlib.Path("word.txt").read_text()
        except FileNotFoundError:
            WORD = "default"
        def answer(inputs):
            return WORD
        """,
    )
    assert answer_of()[0] == "default"
    project.write("word.txt", "red")
    assert answer_of()[0] == "red"


def test_a_cache_that_a_module_makes_at_import_is_no_edit(project, meeting):
    meeting.imports = []
    project.write(
        "app.py",
        """
        import meeting, pathlib
        meeting.imports.append(__name__)
        try:
            pathlib.Path("cache").read_text()
        except FileNotFoundError:
            pathlib.Path("cache").write_text("made")
        def answer(inputs):
            return "red"
        """,
    )
    assert ([answer_of()[0] for _ in range(2)], meeting.imports) == (["red", "red"], ["app"])


def test_a_project_inside_one_that_is_running_keeps_a_folder_that_it_adds_from_there(project, monkeypatch):
    monkeypatch.setenv("SRC", str(project.folder / "src"))
    project.write("outer.py", "def answer(inputs): return 'a'")
    project.write(
        "evals/app.py",
        f"import os, sys\nsys.path.append(os.environ['SRC'])\nimport agent\n{ANSWER}    return agent.word",
    )
    with UserCode(project.folder, None, ["outer:answer"]) as outer:
        outer.function("outer:answer")
        monkeypatch.chdir("evals")
        for word in ("red", "tan"):
            project.write("src/agent.py", f"word = {word!r}")
            assert answer_of()[0] == word


def test_a_module_named_like_a_library_that_is_in_use_is_refused(project):
    project.write("json.py", f"{ANSWER}    return 'a'")
    refused = project.run([{"query": "q"}], target={"function": "json:answer"})
    assert (refused.code, "Rename it" in refused.stderr) == (2, True)
