"""Reads an experiment file: YAML, then `--set`, the matrix, `${VAR}` and the texts that are in files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from evalfleet.config.flags import Flag
from evalfleet.config.overrides import apply_overrides
from evalfleet.config.text_files import read_texts
from evalfleet.config.variables import expand_variables
from evalfleet.config.yaml_loader import Loader, refusing_bad_yaml
from evalfleet.config.yaml_traps import check_commas, keep_text_whole
from evalfleet.plans.builder import PlanBuilder
from evalfleet.plans.matrix import MatrixRequest, request_for
from evalfleet.plans.prepare import EvaluationRequest
from evalfleet.plans.variants import Variant, variants_of
from evalfleet_shared.errors import KeyPath, Problem, Refused, is_within, unreadable_file
from evalfleet_shared.json_values import to_json_value
from evalfleet_shared.spec.experiment import EvaluationSpec, ExperimentSpec
from evalfleet_shared.spec.plan import StoredAnswers
from evalfleet_worker.runtime.readiness import missing_settings

MAX_FILE_BYTES = 2**20

_DATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet", ".gz")
_NULL_IS_A_VALUE = ("params", "metadata", "body", "value", "evaluators")


@dataclass(frozen=True)
class KeyLocations:
    """Knows where each key was written."""

    path: Path
    root: yaml.Node
    overridden: tuple[KeyPath, ...]
    origin: str  # what the user calls the overrides
    flags: tuple[str, ...] = ()  # the keys that a Flag has set

    def of(self, key: KeyPath) -> str:
        if any(is_within(key, other) for other in self.overridden):
            return self.origin
        node, line = self.root, self.root.start_mark.line
        for part in key:
            if isinstance(node, yaml.MappingNode):
                for name, value in node.value:
                    if name.value == part:
                        line, node = name.start_mark.line, value
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line
        return f"{self.path}:{line + 1}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            raise Refused(*map(self._located, refusal.problems)) from None

    def _located(self, problem: Problem) -> Problem:
        if problem.where or not problem.key:
            return problem
        if problem.key[0] in self.flags:
            return replace(problem, where=f"--{problem.key[0]}", key=())
        return replace(problem, where=self.of(problem.key))


@dataclass(frozen=True)
class ExperimentFile:
    path: Path
    variants: list[Variant]
    locations: KeyLocations

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def spec(self) -> ExperimentSpec:
        """Of a matrix, it is the first variant's, under the matrix's name."""
        return self.variants[0].spec

    def request(self, **fields: Any) -> EvaluationRequest | MatrixRequest:
        return request_for(self.variants, folder=self.folder, **fields)

    def locating(self) -> AbstractContextManager[None]:
        """Adds this file's name and line to the problems that are raised inside."""
        return self.locations.locating()


def load(
    path: Path, overrides: Sequence[str | Flag] | Mapping[str, Any] = (), scoring_only: bool = False
) -> ExperimentFile:
    """Raises Refused, with every problem that the file and its texts alone show.

    With `scoring_only`, its target and where its dataset is are ignored, and may be left out.
    """
    root, values = _read(path)
    flags = dict(each for each in overrides if isinstance(each, Flag))
    others = overrides if isinstance(overrides, Mapping) else [each for each in overrides if isinstance(each, str)]
    applied = apply_overrides(values, others) + apply_overrides(values, flags)
    origin = "overrides" if isinstance(overrides, Mapping) else "--set"
    locations = KeyLocations(path, root, tuple(override.key for override in applied), origin, tuple(flags))
    with locations.locating():
        if scoring_only:
            _keep_scoring_keys(values)
        spec_type = ExperimentSpec if scoring_only else EvaluationSpec
        variants = variants_of(_plain(values, path), lambda keys: _parse(keys, path, spec_type), applied)
    return ExperimentFile(path, variants, locations)


def _keep_scoring_keys(values: dict[str, Any]) -> None:
    apply_overrides(values, dict.fromkeys(("target", "user", "dataset.name", "dataset.path")))
    varied = values.pop("matrix", None)
    for key in varied if isinstance(varied, dict) else ():
        if key.partition(".")[0] not in ("target", "user", "dataset"):
            fix = "Leave the matrix out with --set matrix=null."
            raise Refused(Problem("a rescore makes one experiment, so this cannot vary.", fix, key=("matrix", key)))


def _parse(values: dict[str, Any], path: Path, spec_type: type[ExperimentSpec]) -> ExperimentSpec:
    problems: list[Problem] = []
    values = _without_nulls(expand_variables(_plain(values, path), problems))
    has_variable_problems = bool(problems)
    problems += read_texts(values, path.parent)
    try:
        spec = spec_type.parse({"name": path.stem, **values})
    except Refused as refusal:
        unfilled = [problem.key for problem in problems]
        problems += [p for p in refusal.problems if not any(is_within(key, p.key) for key in unfilled)]
        raise Refused(*problems) from None
    if problems:
        raise Refused(*problems, *(_missing_keys(spec, path.parent) if has_variable_problems else ()))
    return spec


def _missing_keys(spec: ExperimentSpec, folder: Path) -> list[Problem]:
    """These are reported with unset variables, so that one visit to .env settles both."""
    answers = None if spec.target else StoredAnswers(parent=spec.name)
    missing = missing_settings(PlanBuilder(spec, folder, answers).build())
    return [replace(problem, fix=f"{problem.fix} On a fleet, only the workers need it.") for problem in missing]


def _read(path: Path) -> tuple[yaml.Node, dict[str, Any]]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refused(unreadable_file(path, error)) from None
    fix = "An experiment file names a dataset, a target and evaluators. `evalfleet init` writes one."
    if path.suffix.lower() in _DATA_SUFFIXES:
        raise Refused(Problem("is a dataset, not an experiment file.", fix, str(path)))
    if len(content) > MAX_FILE_BYTES:
        raise Refused(Problem(f"is larger than {MAX_FILE_BYTES >> 20} MiB.", fix, str(path)))
    with refusing_bad_yaml(str(path)):
        loader = Loader(content, str(path))
        nodes = [loader.take_node() for _ in loader.documents()]
        roots = [node for node in nodes if node.value != ""]
        if len(roots) > 1:
            where = f"{path}:{roots[1].start_mark.line + 1}"
            raise Refused(Problem("a second YAML document starts here.", "Give each experiment its own file.", where))
        if not roots or not isinstance(roots[0], yaml.MappingNode):
            raise Refused(Problem("is not an experiment file.", fix, str(path)))
        check_commas(content, str(path))
        keep_text_whole(roots[0], content.decode("utf-8-sig", "replace").splitlines(), str(path))
        return roots[0], _plain(loader.construct_document(roots[0]), path)


def _plain(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Returns a copy, so that overriding a key leaves its aliases alone."""
    try:
        return to_json_value(values)  # type: ignore[no-any-return]
    except ValueError as error:
        raise Refused(Problem(f"{error}.", where=str(path))) from None


def _without_nulls(value: Any) -> Any:
    """A key with no value takes its default."""
    if isinstance(value, list):
        return [_without_nulls(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    present = {key: inner for key, inner in value.items() if inner is not None}
    unknown = {key: inner for key, inner in value.items() if ":" in key}  # `{a:b}` is a typo, to be reported
    return unknown | {
        key: inner if key in _NULL_IS_A_VALUE else _without_nulls(inner) for key, inner in present.items()
    }
