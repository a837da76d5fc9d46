"""Scenarios for the command: its flags, its documents, its exit codes and the experiment file."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import typer

from evalfleet.cli.app import app
from release import experiments
from release.endpoint import URL, digest
from release.experiments import PRICE, ROWS, capitals
from release.matching import PROSE, TIMES, masked
from release.reading import junit, printed, reports, spreadsheet, succeeded, without_random_ids
from support.provider import failure


def flags(project, endpoint):
    """Arguments go by their place, and flags by each of their spellings."""
    root, found = typer.main.get_command(app), {}
    for name, command in {"evalfleet": root, **root.commands}.items():
        arguments = [parameter for parameter in command.params if not parameter.opts[0].startswith("-")]
        required = []
        for parameter in command.params:
            is_argument = parameter in arguments
            spellings = [str(arguments.index(parameter))] if is_argument else parameter.opts + parameter.secondary_opts
            required += spellings[:1] * parameter.required
            for spelling in spellings:
                found[f"{name} {spelling}"] = _parameter(parameter)
        found[f"{name} requires"] = sorted(required)
        words = [] if command is root else [name]
        found[f"{name} help"] = [project.cli(*words, flag).code for flag in ("-h", "--help")]
    return found | {"version": bool(re.fullmatch(r"evalfleet \d\S+\n", succeeded(project, "--version")))}


def _parameter(parameter):
    default = parameter.default
    if parameter.multiple and default and len(default) == 1:  # as it was before the option could be repeated
        [default] = default
    return {
        "default": str(default) if isinstance(default, Path) else default,
        "takes": "nothing" if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeatable": parameter.multiple,
        "range": [getattr(parameter, end, None) for end in ("min", "max")],
    }


def experiment_file(project, endpoint):
    """Each key of the JSON Schema that `init` writes, with its types, choices, bounds and default."""
    succeeded(project, "init")
    schema, found = json.loads((project.folder / "experiment.schema.json").read_text(encoding="utf-8")), {}

    def visit(node, path):
        facts = found.setdefault(path, {"default": None, "required": [], "types": {}})
        if "$ref" in node:
            visit(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        for choice in node.get("anyOf", []) + node.get("oneOf", []):
            visit(choice, path)
        if "type" in node:
            facts["types"][node["type"]] = True
        for choice in node.get("enum", [node["const"]] if "const" in node else []):
            facts.setdefault("choices", {})[str(choice)] = True
        facts |= {key: value for key, value in node.items() if re.match("default|min|max|exclusive", key)}
        facts["required"] = sorted({*facts["required"], *node.get("required", ())})
        if path.startswith("file.evaluators.") and path.endswith(".contexts"):  # sources are described once, above
            return
        inner = {"*": node.get("additionalProperties"), "[]": node.get("items"), **node.get("properties", {})}
        for key, child in [*inner.items(), *enumerate(node.get("prefixItems", ()))]:
            if isinstance(child, dict):
                visit(child, f"{path}.{key}")

    visit(schema, "file")
    return found


def documents(project, endpoint):
    """A history of runs, and all that the commands print about it."""
    found = {}

    def note(line, *more):
        found[line] = printed(project, *line.split(), *more)

    os.environ["HOOK"] = f"{URL}/hook"
    gate = [{"metric": "right", "pass_rate": 0.9, "min": 2}, {"metric": "chrf", "mean": 0.9, "max_drop": 0.1}]
    capitals(project, "bot", gate=gate, notify={"url_env": "HOOK"})
    note("check bot.yaml")
    note("run bot.yaml --id v1")
    note("pin v1")
    note("run bot.yaml --id v2 --set models.small.model=worse")
    note("run bot.yaml --id v3 --set models.small.model=picky --set notify= --set repetitions=2")
    note("run bot.yaml --id cut --limit 1 --no-reuse --reuse-answers --set notify=")
    found["webhook"] = [
        {"method": request.method, "type": request.headers["content-type"], "body": masked(request.body, {"text"})}
        for request in endpoint.requests
        if request.path.endswith("/hook")
    ]
    note("run bot.yaml --id later --detach --set notify=")
    note("status")
    note("status v1")
    note("cancel later")
    found["junit later"], found["jsonl later"] = junit(project, "later"), project.export("later")
    note("gate later")
    note("resume later")
    note("resume v3 --retry-errors")
    project.write("stricter.yaml", "evaluators: [exact_match, {chrf: {threshold: 0.9}}]")
    note("rescore v2 stricter.yaml --id again")
    note("show bot")
    note("show v2 --by region")
    note("compare v1 v2 v3 again --regressions 1")
    note("compare v1 v2 --judge grader --budget 1 --criteria", "Right first.")
    pairwise = found["compare v1 v2 --judge grader --budget 1 --criteria"]["json"]["comparisons"][0]["pairwise"]["id"]
    found["show pairwise"], found["jsonl pairwise"] = printed(project, "show", pairwise), project.export(pairwise)
    note("gate v1")
    note("gate v2")
    note("gate v2 --baseline pinned --rule", "{metric: chrf, max_drop: 90, corpus: true}")
    note("calibrate v2 --metric right --labels label")
    note("calibrate v2 --metric chrf --labels region --positive Europe")
    note("list")
    note("list bot --limit 2")
    for experiment in ("v2", "v3"):
        found[f"jsonl {experiment}"] = project.export(experiment)
        found[f"csv {experiment}"] = spreadsheet(project, experiment)
        found[f"junit {experiment}"] = junit(project, experiment)
        found[f"reports {experiment}"] = reports(project, experiment)
    for command, suffixes in {"export": "jsonl ndjson csv", "report": "html htm md markdown xml"}.items():
        for suffix in suffixes.split():
            succeeded(project, command, "v2", "-o", f"out.{suffix}")
            text = (project.folder / f"out.{suffix}").read_text(encoding="utf-8")
            kinds = {"{": "jsonl", "\ufeff": "csv", "<?xml": "junit", "<!": "html", "": "markdown"}
            found[f"format of .{suffix}"] = next(kind for start, kind in kinds.items() if text.startswith(start))
    found["jsonl is a format"] = succeeded(project, "export", "v2", "--format", "jsonl").count("\n")
    found["detached id"] = succeeded(project, "run", "bot.yaml", "--detach", "--id", "plain")
    note("delete v1")
    note("pin v1 --clear")
    note("delete again")
    note("show again")
    note("init starter")
    note("run starter/experiment.yaml --id starter")
    found["run starter/experiment.yaml --id starter"].pop("json")  # the starter is an example, and may change
    written = found["init starter"]["json"]
    written["written"] = dict.fromkeys(written["written"], True)
    columns = {"target.latency", "metrics.chrf.reason", "metrics.right.reason"}
    return masked(without_random_ids(found), PROSE | TIMES | columns)


def stops_and_settings(project, endpoint):
    """Refusals, runs that stop early, and the variables that stand for flags."""
    found = {}

    def note(line):
        found[line] = printed(project, *line.split())

    capitals(project, "bot", concurrency=1)
    for line in ("run absent.yaml", "run bot.yaml --set treshold=1", "run bot.yaml --unknown", "show absent", "absent"):
        note(line)
    note("run bot.yaml --limit 0")
    note("run bot.yaml --set evaluators=[groundedness]")
    found["calls before a refusal"] = len(endpoint.requests)
    note("run bot.yaml --id poor --set budget=0.000001")
    note("resume poor --budget 1")
    usual, endpoint.reply = endpoint.reply, lambda _: failure(401, "The key is wrong.")
    note("check bot.yaml")
    note("run bot.yaml --id locked")
    endpoint.reply = usual
    found["key"] = endpoint.requests[0].headers["authorization"]
    found["default store"] = (project.folder / ".evalfleet/evalfleet.db").is_file()

    project.write(".env", "EVALFLEET_DB=sqlite:///from-file.db\nLABEL=filled\n")
    project.experiment([{"said": "a"}], "named", description="${LABEL} ${ABSENT:-default}")
    succeeded(project, "run", "named.yaml", "--set", "name=${LABEL}-${ABSENT:-default}")
    found["variables"] = printed(project, "list")
    os.environ["EVALFLEET_DB"] = "sqlite:///from-variable.db"
    succeeded(project, "list")
    succeeded(project, "list", "--db", "sqlite:///from-flag.db")
    found["stores"] = sorted(path.name for path in project.folder.glob("*.db"))
    os.environ["EVALFLEET_REDIS_URL"] = "not-a-url"
    note("run named.yaml")
    return masked(without_random_ids(found), PROSE | TIMES)


def keys_and_requests(project, endpoint):
    """The keys under which results are reused, the requests that are sent, and what each built-in makes of one row."""
    found = {}

    def note(name, *arguments):
        endpoint.requests.clear()
        document = json.loads(succeeded(project, *arguments, "--json"))
        for request in sorted(endpoint.requests, key=digest):
            found.setdefault(f"requests of {name} to {request.body.get('model')}", []).append(digest(request))
        return document

    files = {"every-evaluator": experiments.every_evaluator(project), **experiments.every_target(project)}
    files["worse"] = project.experiment(ROWS[1:2], "worse", target={"model": "worse"})
    files["good"] = project.experiment(
        ROWS[1:2], "good", target={"model": "good"}, models={"grader": {"model": "grader", "price": PRICE}}
    )
    for name, file in files.items():
        assert note(name, "run", file, "--id", name)["items"]["errored"] == 0
    note("pairwise", "compare", "worse", "good", "--judge", "grader")
    with closing(sqlite3.connect(project.folder / ".evalfleet/evalfleet.db")) as connection:
        answers = "SELECT name, item, 'answer', reuse_key FROM items JOIN experiments ON pk = experiment"
        scores = "SELECT name, item, scores.key, reuse_key FROM scores JOIN experiments ON pk = experiment"
        for name, item, key, reuse_key in connection.execute(f"{answers} UNION ALL {scores} ORDER BY 1, 2, 3"):
            found[f"key of {name} {item} {key}"] = reuse_key
    [row] = project.export("every-evaluator")
    found |= {f"metric {key}": metric for key, metric in sorted(row.pop("metrics").items())} | {"row": row}
    return masked(found, PROSE | TIMES)
