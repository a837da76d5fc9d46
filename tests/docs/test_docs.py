"""The manual's examples run, its commands and source files exist and its links lead somewhere."""

import pkgutil
import re
import sys
from pathlib import Path

import pytest
import typer
import yaml

from evalfleet.cli.app import app
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.experiment_file import load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
EVERY_FILE_NEEDS = {"dataset": "cases.csv", "target": {"column": "answer"}, "judge": "grader", "embedder": "vectors"}
COMMANDS = typer.main.get_command(app).commands
# The word is not the command where it is a part of another, an option's value, or a module to import.
COMMAND = re.compile(r"(?<![-\w])(?<! -\w )(?<!from )(?<!import )evalfleet ([a-z][-a-z]*)([^|&;]*)")
FOLDERS = [
    ROOT / name for name in ("producer", "worker", "collector", "shared", "tests", "benchmarks", "deploy", "examples")
]
READERS_FOLDERS = ("src/", "evals/")
SOURCES = [f"/{path.relative_to(ROOT).as_posix()}" for folder in FOLDERS for path in (folder, *folder.rglob("*"))]


def blocks(page, *languages):
    """Each block's language, the file that its first line names (if any), and its text."""
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language in languages:
            named = re.match(r"# ([\w/]+\.\w+)\n", text)
            yield language, named and named[1], text


def pages_with(language):
    found = [page for page in PAGES if any(blocks(page, language))]
    return pytest.mark.parametrize("page", found, ids=lambda page: str(page.relative_to(ROOT)))


@pages_with("python")
def test_the_python_examples_run(page, project, provider):
    namespace = {"__name__": "__main__"}
    sys.path.insert(0, str(project.folder))
    for language, name, text in blocks(page, "python", "yaml"):
        if name:
            project.write(name, text)
        if language == "python":
            exec(compile(text, str(page), "exec"), {"__name__": name} if name else namespace)


@pages_with("yaml")
def test_the_experiment_files_are_valid(page, project):
    for _, _, text in blocks(page, "yaml"):
        keys = yaml.safe_load(text)
        given = {key.partition(".")[0] for key in (*keys, *keys.get("matrix", ()))}
        defaults = {key: value for key, value in EVERY_FILE_NEEDS.items() if key not in given}
        for name in re.findall(r"\{file: ([\w/.]+)\}", text):
            project.write(name, "Some text.")
        file = load(project.write("example.yaml", text + yaml.safe_dump(defaults)))
        assert [str(p) for each in file.variants for p in PlanBuilder(each.spec, file.folder).problems] == []


def code_in(text):
    """Returns the lines of the fenced blocks, and the code spans of the prose."""
    parts = re.split(r"^```.*\n?", text, flags=re.MULTILINE)
    spans = [span.replace("\n", " ") for prose in parts[::2] for span in re.findall(r"`([^`]+)`", prose)]
    return [*spans, *(line for block in parts[1::2] for line in block.replace("\\\n", " ").splitlines())]


def unknown_commands(text):
    """Returns the commands and flags that the text's code shows and the program lacks."""
    unknown = []
    for code in code_in(text):
        for name, rest in COMMAND.findall(code.partition("#")[0]):
            if name not in COMMANDS:
                unknown.append(name)
                continue
            flags = {"--help", *(flag for p in COMMANDS[name].params for flag in (*p.opts, *p.secondary_opts))}
            unknown += [f"{name} {flag}" for flag in re.findall(r"--[a-z-]+", rest) if flag not in flags]
    return unknown


def unknown_sources(text):
    """Returns the source paths and dotted names that the text's code spans give and the project lacks.

    A path may be the end of a longer one, as in `runs/driver.py`. A bare file name may be the reader's own.
    """
    unknown = []
    for name in re.findall(r"`([\w./]+)`", text):
        if re.fullmatch(r"\w[\w/]*/(\w+\.(py|lua))?", name):
            if name not in READERS_FOLDERS and not any(path.endswith(f"/{name.rstrip('/')}") for path in SOURCES):
                unknown.append(name)
        elif re.fullmatch(r"evalfleet(_worker|_collector|_shared)?(\.\w+)+", name) and not name.endswith(".db"):
            try:
                pkgutil.resolve_name(name)
            except (ImportError, AttributeError):
                unknown.append(name)
    return unknown


@pytest.mark.parametrize("check", [unknown_commands, unknown_sources])
def test_what_the_pages_name_exists(check):
    assert [(page.name, name) for page in PAGES for name in check(page.read_text())] == []


def test_every_command_is_in_the_reference():
    assert [name for name in COMMANDS if f"`{name}" not in (ROOT / "docs/commands.md").read_text()] == []


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("evalfleet reads `cases.csv`, and then evalfleet writes `out.csv`.", []),
        ("Use `evalfleet run FILE --json`, or `evalfleet launch FILE`.", ["launch"]),
        ("Use `evalfleet\nrun FILE --jsn`.", ["run --jsn"]),
        ("```sh\nKEY=1 evalfleet launch a.yaml  # evalfleet reads it\n```\nevalfleet stops.", ["launch"]),
        ("```sh\nevalfleet run a.yaml \\\n  --jsn | jq --raw-output && evalfleet shw a\n```", ["run --jsn", "shw"]),
        ("```sh\ndocker compose exec serve evalfleet launch\nkubectl -n evalfleet create secret\n```", ["launch"]),
        ("```python\nfrom evalfleet import evaluate\nimport evalfleet as fleet\n```", []),
    ],
)
def test_the_check_of_commands_reads_code_and_not_prose(text, unknown):
    assert unknown_commands(text) == unknown


def test_the_check_of_sources_finds_what_is_missing():
    present = ["producer/evalfleet/datasets/rows.py", "lua/quota.lua", "datasets/", "app.py", "evalfleet.evaluate"]
    missing = ["worker/datasets/rows.py", "sets/rows.py", "nowhere/", "evalfleet.evalute", "evalfleet_shared.nothing"]
    assert unknown_sources(" ".join(f"`{name}`" for name in present + missing)) == missing


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
            anchors = {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in PAGES[0].read_text()] == []
