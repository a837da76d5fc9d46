"""The manual's examples run, its commands exist and its links lead somewhere."""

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
        defaults = {key: value for key, value in EVERY_FILE_NEEDS.items() if key not in yaml.safe_load(text)}
        file = load(project.write("example.yaml", text + yaml.safe_dump(defaults)))
        assert [str(p) for p in PlanBuilder(file.spec, file.folder).problems if "cannot read" not in p.what] == []


def test_every_command_and_flag_that_is_shown_exists():
    commands, unknown = typer.main.get_command(app).commands, []
    for page in PAGES:
        for name, rest in re.findall(r"(?:^|`|\d )evalfleet ([a-z]+)\b([^`\n#|&]*)", page.read_text(), re.MULTILINE):
            if name in commands:
                flags = {"--help", *(flag for option in commands[name].params for flag in option.opts)}
                unknown += [(page.name, name, flag) for flag in re.findall(r"--[a-z-]+", rest) if flag not in flags]
    assert unknown == []
    assert [name for name in commands if f"`{name}" not in (ROOT / "docs/commands.md").read_text()] == []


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
