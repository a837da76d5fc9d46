"""Functions in a `src/` folder or an installed package run everywhere, and a worker calls only what it was allowed."""

import importlib
import json
import signal
import sys

import pytest

from evalfleet import evaluate
from evalfleet_shared.errors import Refused
from evalfleet_worker.user_code import AllowList, CodeLoadError, UserCode
from support.environments import Environment
from support.processes import wait_until
from support.provider import completion

APP = """
from shop.words import WORD

def answer(inputs):
    return WORD

def is_red(response, contexts):
    return response == contexts["colour"]

def colour(query):
    return "red"

def count(outputs):
    return len(outputs)

def lookup(item: str):
    "Finds an item."
    return WORD
"""
ROWS = [{"query": "q"}]
SHOP = {
    "target": {"function": "shop.app:answer"},
    "contexts": {"colour": {"function": "shop.app:colour"}},
    "evaluators": [{"function": "shop.app:is_red"}],
    "summary_evaluators": ["shop.app:count"],
    "gate": [{"metric": "is_red", "pass_rate": 1}, {"metric": "count", "mean": 1}],
}
THROUGH_A_MODULE = {"target": {"function": "adapter:answer"}}


def shop(word="red"):
    return {"shop/__init__.py": "", "shop/app.py": APP, "shop/words.py": f"WORD = {word!r}\n"}


def write_shop(project, word="red", folder="src"):
    for name, source in shop(word).items():
        project.write(f"{folder}/{name}", source)
    return project.folder / folder


def experiment(project, **keys):
    project.write("evals/rows.jsonl", json.dumps(ROWS[0]))
    project.write("evals/adapter.py", "from shop import app\n\ndef answer(inputs):\n    return app.answer(inputs)\n")
    return project.write("evals/trial.yaml", json.dumps({"name": "trial", "dataset": "rows.jsonl", **keys}))


def said(project):
    return [row["response"] for row in project.export()]


def stop(worker):
    worker.signal(signal.SIGTERM)
    worker.wait()


@pytest.fixture
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("environment"))


@pytest.fixture
def start(project, spawn, environment):
    return lambda *arguments: spawn([*environment.evalfleet, *arguments], cwd=project.folder)


def test_a_src_layout_needs_the_key_that_the_refusal_gives_and_its_edits_change_the_digest(project):
    write_shop(project)
    for keys in (SHOP, THROUGH_A_MODULE):
        refused = project.cli("run", experiment(project, **keys))
        assert (refused.code, "add `code: [../src]`" in refused.stderr) == (2, True)
    file = experiment(project, **SHOP, code=["../src"])
    first = project.cli("run", file, "--json")
    write_shop(project, "tan")
    second = project.cli("run", file, "--json", "--reuse-answers")
    assert (first.code, second.code, said(project)) == (0, 1, ["tan"])
    assert first.json["provenance"]["code_digest"] != second.json["provenance"]["code_digest"]


def test_a_tool_can_be_in_another_folder(project, provider):
    write_shop(project)
    call = {"id": "1", "type": "function", "function": {"name": "lookup", "arguments": '{"item": "hat"}'}}
    provider.reply = lambda sent: "done" if "red" in sent.text else completion(None, "tool_calls", tool_calls=[call])
    file = experiment(project, target={"model": "writer", "tools": ["shop.app:lookup"]}, code=["../src"])
    assert project.cli("run", file).code == 0
    assert provider.requests[-1].body["messages"][-1]["content"] == "red"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"code": ["../scr"]}, "'../scr' is not a folder"),
        ({"code": ["../src", "../old"]}, "leave one of the folders out"),
        ({"target": {"function": "os:system"}}, "standard library, which is never called"),
        ({"target": {"function": "yaml:load.__globals__"}}, "reaches outside"),
        ({"target": {"function": "nowhere:answer"}}, "name that under `code:`"),
    ],
)
def test_code_that_cannot_be_meant_is_refused(project, keys, message):
    write_shop(project)
    write_shop(project, "tan", "old")
    refused = project.cli("run", experiment(project, **{"target": SHOP["target"]} | keys))
    assert (refused.code, message in refused.stderr) == (2, True), refused.stderr


def test_python_takes_folders(project):
    write_shop(project)
    results = evaluate(SHOP["target"], ROWS, code="src", summary_evaluators=["shop.app:count"], id="trial")
    assert (said(project), results.summary.summary_metrics["count"].value) == (["red"], 1)
    write_shop(project, "tan")
    evaluate(SHOP["target"], ROWS, code=[project.folder / "src"], id="again")
    assert project.export("again")[0]["response"] == "tan"
    with pytest.raises(Refused, match="code= takes a folder"):
        evaluate(SHOP["target"], ROWS, code=1)


def test_a_package_that_a_script_holds_is_not_run_after_an_edit_until_it_is_reloaded(project, monkeypatch):
    monkeypatch.syspath_prepend(write_shop(project, folder="far/away"))
    first = evaluate(SHOP["target"], ROWS).summary
    write_shop(project, "green", "far/away")
    with pytest.raises(Refused, match="shop has changed since this process imported it"):
        evaluate(SHOP["target"], ROWS)
    for name in ("shop.words", "shop.app"):
        importlib.reload(sys.modules[name])
    second = evaluate(SHOP["target"], ROWS, id="trial").summary
    assert (said(project), first.provenance != second.provenance) == (["green"], True)


def test_a_worker_needs_a_flag_for_each_folder(project, redis_server):
    write_shop(project)
    file = experiment(project, **SHOP | THROUGH_A_MODULE, code=["../src"])
    [narrow] = project.workers(redis_server, "--code", "evals", env={"PYTHONSAFEPATH": "1"})
    run = project.start("run", file, "--redis", redis_server.url)
    narrow.wait_for_text(f"with --code {project.folder / 'src'} too")
    assert project.done() == 0
    stop(narrow)
    project.workers(redis_server, "--code", "evals", "--code", "src")
    assert (run.wait(), said(project)) == (0, ["red"])


def test_a_wheel_runs_here_and_on_a_worker_that_allows_it_and_has_its_version(
    project, environment, start, redis_server
):
    environment.install("shop", shop())
    file, fleet = experiment(project, **SHOP), ["--redis", redis_server.url]
    here, closed = start("run", file, "--json"), start("worker", *fleet)
    assert here.wait() == 0, here.stderr
    run = start("run", file, "--json", *fleet)
    stop(closed.wait_for_text("is installed, but is not allowed. Start `evalfleet worker` with --package shop."))
    worker = start("worker", *fleet, "--package", "shop")
    assert run.wait() == 0, run.stderr
    assert run.json["provenance"] == here.json["provenance"]

    environment.install("shop", shop(), "2.0")  # only its data or its compiled code may have changed
    run = start("run", file, "--json", *fleet)
    stop(worker.wait_for_text("shop has changed since this process imported it. Restart the process."))
    start("worker", *fleet, "--package", "shop")
    assert run.wait() == 0, run.stderr
    assert run.json["provenance"] != here.json["provenance"]


@pytest.mark.parametrize("by_finder", [False, True])
def test_an_editable_package_is_digested_even_if_the_experiment_does_not_name_it(
    project, environment, start, by_finder
):
    environment.install_editable("shop", write_shop(project), by_finder)
    file, digests = experiment(project, **THROUGH_A_MODULE), set()
    for word in ("red", "green"):
        write_shop(project, word)
        run = start("run", file, "--json")
        assert (run.wait(), said(project), run.json["warnings"]) == (0, [word], [])
        digests.add(run.json["provenance"]["code_digest"])
    assert len(digests) == 2


def test_a_worker_with_last_week_s_wheel_declines_the_source_that_the_driver_has(
    project, environment, start, redis_server
):
    environment.install("shop", shop("old"))
    write_shop(project)
    file, fleet = experiment(project, **SHOP, code=["../src"]), ["--redis", redis_server.url]
    worker = start("worker", *fleet, "--package", "shop")
    run = project.start("run", file, "--json", *fleet)
    worker.wait_for_text("The module shop.words differs from the driver's copy.")
    assert project.done() == 0
    environment.install("shop", shop(), "2.0")  # it has imported nothing, so it needs no restart
    assert (run.wait(), said(project), run.json["warnings"]) == (0, ["red"], [])


def test_a_run_warns_that_the_installed_copy_is_behind_the_source(project, environment, start):
    environment.install("shop", shop("old"))
    write_shop(project)
    run = start("run", experiment(project, **THROUGH_A_MODULE), "--json")
    assert (run.wait(), said(project)) == (0, ["old"])
    [warning] = run.json["warnings"]
    assert "The installed shop.words is used" in warning
    assert "add `code: [../src]`" in warning
    run = start("run", experiment(project, **THROUGH_A_MODULE, code=["../src"]), "--json")
    assert (run.wait(), said(project)) == (0, ["red"])
    assert "which differ. The first is used." in run.json["warnings"][0]


def test_python_passes_an_installed_function_to_a_fleet(project, environment, start, spawn, redis_server):
    environment.install("shop", shop())
    start("worker", "--redis", redis_server.url, "--package", "shop")
    call = f"evalfleet.evaluate(app.answer, {ROWS}, id='trial', redis_url={redis_server.url!r})"
    script = spawn([environment.python, "-c", f"import evalfleet\nfrom shop import app\n{call}"], cwd=project.folder)
    assert (script.wait(), said(project)) == (0, ["red"])


def test_a_worker_declines_the_standard_library(project, redis_server):
    [worker] = project.workers(redis_server)
    file = project.experiment([{"query": "touch called"}], target={"function": "os:system"})
    run = project.start("run", file, "--redis", redis_server.url)
    wait_until(lambda: "never called" in worker.stderr or not run.alive)
    assert "os is of Python's standard library" in worker.stderr + run.stderr
    assert not (project.folder / "called").exists()


@pytest.mark.parametrize(("name", "message"), [("os", "standard library"), ("my-app", "such as my_app for my-app")])
def test_a_worker_refuses_a_package_that_it_could_not_call(project, name, message):
    refused = project.cli("worker", "--package", name)
    assert (refused.code, message in refused.stderr) == (2, True)


EXPORTS = """
import functools, os, pathlib, subprocess
from os import system
from shutil import rmtree
from subprocess import Popen
import toolkit, yaml
from toolkit import Chain, default, save
from yaml import safe_load, SafeLoader

shell = functools.partial(subprocess.run, shell=True)
cached_load = functools.lru_cache(safe_load)
file = pathlib.Path("file")
unlink = file.unlink

def plain(inputs): ...

cached = functools.lru_cache(plain)
bound = functools.partial(plain)
decorated = toolkit.retry(plain)
built = toolkit.make_judge()
chain = toolkit.Chain()

class Agent:
    def reply(self, inputs): ...

class Mine(Chain): ...

agent = Agent()
mine = Mine()
"""
LIBRARY = """
def retry(function):
    return lambda inputs: function(inputs)

def make_judge():
    return lambda outputs: 1

class Chain:
    def invoke(self, inputs): ...
    def save(self, path): ...
    @classmethod
    def load(cls, path): ...
    @property
    def twin(self):
        return Chain()
    @property
    def shared(self):
        return default

default = Chain()
save = default.save
"""
OWN = ["plain", "cached", "bound", "cached_load", "decorated", "built", "chain", "chain.invoke", "agent.reply"]
OWN += ["chain.save", "chain.twin.save", "mine", "mine.save", "Mine.load"]
FOREIGN = ["system", "rmtree", "Popen", "shell", "unlink", "file.unlink", "os.system", "plain.__call__"]
OF_LIBRARIES = ["safe_load", "SafeLoader", "yaml.safe_load", "Chain.load", "default", "default.invoke", "save"]
OF_LIBRARIES += ["chain.shared.save"]


def test_an_allowed_module_gives_only_its_own_functions(project, monkeypatch):
    project.write("lib/site-packages/toolkit.py", LIBRARY)
    monkeypatch.syspath_prepend(project.folder / "lib/site-packages")
    project.write("code/offers.py", EXPORTS)

    def refusal(path, *packages):
        with UserCode(project.folder / "code", None, [path], AllowList(packages)) as code:
            try:
                code.function(path)
            except CodeLoadError as error:
                return str(error)
        return None

    assert [name for name in (*OWN, *FOREIGN, *OF_LIBRARIES) if not refusal(f"offers:{name}")] == OWN
    assert "with --package yaml" in refusal("offers:safe_load")
    assert "with --package yaml" in refusal("yaml:safe_load", "yam", "yaml.tokens")
    assert (refusal("offers:safe_load", "yaml"), refusal("yaml:safe_load", "yaml")) == (None, None)
