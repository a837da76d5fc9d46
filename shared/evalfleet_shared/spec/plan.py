"""A plan is an experiment's spec once it is validated and every default is settled. Workers receive it."""

import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from evalfleet_shared.records.metrics import MetricInfo
from evalfleet_shared.spec.experiment import ExperimentSpec, SourceSpec

ExperimentKind = Literal["evaluation", "rescore", "pairwise"]

LIVE_MODULE = "<python>"  # stands for the module of a function that exists only in the caller's process


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class LiveAnswers(_Frozen):
    """The target is called for each item."""

    experiment_kind: ClassVar[ExperimentKind] = "evaluation"
    source: Literal["live"] = "live"


class RecordedAnswers(_Frozen):
    """A column of the dataset holds the answers."""

    experiment_kind: ClassVar[ExperimentKind] = "evaluation"
    source: Literal["recorded"] = "recorded"
    column: str


class StoredAnswers(_Frozen):
    """The answers are copied from the parent experiment, whose id is kept here for messages."""

    experiment_kind: ClassVar[ExperimentKind] = "rescore"
    source: Literal["stored"] = "stored"
    parent: str


class PairedAnswers(_Frozen):
    """Each example carries the answers of a base and of one or more candidates, which are named here by id."""

    experiment_kind: ClassVar[ExperimentKind] = "pairwise"
    source: Literal["paired"] = "paired"
    base: str
    candidates: list[str]
    left_out: int = 0  # examples that some of them lack, or have not answered


AnswerSource = LiveAnswers | RecordedAnswers | StoredAnswers | PairedAnswers


# No score of these built-ins is wrong for an answer that is a whole object or list, and not a plain text.
TAKE_ANY_ANSWER = (
    *("json_schema", "has_image", "tool_called", "tool_call_args", "tool_call_accuracy", "trajectory"),
    *("retrieval", "ranking", "context_recall", "context_precision"),
)


class Step(_Frozen):
    """One evaluator of the experiment."""

    key: str
    evaluator: str
    options: dict[str, Any] = {}
    version: int = 1
    upgraded: bool = False  # it was planned at an older version, whose scores do not count
    metrics: list[MetricInfo] = []
    models: list[str] = []  # the names, under `spec.models`, of those that it calls
    contexts: dict[str, SourceSpec] = {}

    @property
    def is_live(self) -> bool:
        """Whether it is a function that cannot be imported, and so is in no digest."""
        return self.evaluator == "function" and str(self.options.get("path")).startswith(f"{LIVE_MODULE}:")


class Provenance(_Frozen):
    """Which code an experiment ran. A part is None where there is no git, or no code of the user's."""

    commit: str | None = None
    dirty: bool | None = None  # whether the working tree differed from that commit
    code_digest: str | None = None


class Plan(_Frozen):
    spec: ExperimentSpec  # every model in use is under `models`, and `{file:}` sources have become values
    answers: Annotated[AnswerSource, Field(discriminator="source")]
    steps: list[Step] = []
    code_dir: str = "."
    functions: list[str] = []  # every "module:name" that an item needs; summary evaluators are the driver's alone
    reuse_judgements: bool = True
    reuse_answers: bool = False
    warnings: list[str] = []  # what looks like a mistake but may be meant; every summary repeats them
    provenance: Provenance | None = None  # None if the release that planned it recorded none
    code_versions: list[str] = []  # the digest of each version of the user's code that gave a result, in order
    variant: dict[str, str] = {}  # in a matrix, the label of its value for each key that is varied
    selection: str | None = None  # the options that chose only some of the dataset's examples, such as "--sample 50"

    @property
    def code_folders(self) -> list[Path]:
        """The experiment's own folder, and then those under `code`."""
        return [Path(self.code_dir), *(Path(self.code_dir, os.path.expanduser(each)) for each in self.spec.code)]  # noqa: PTH111 (Path raises for an unknown user)

    @property
    def code_warnings(self) -> list[str]:
        if len(self.code_versions) < 2:
            return []
        versions = f"{len(self.code_versions)} versions of your code ({', '.join(self.code_versions)})"
        return [f"The scores come from {versions}. To measure one version, start a new run."]

    def with_code_version(self, digest: str) -> Self:
        """Records a version that gave a result. The provenance names the first, even if another was planned."""
        if digest in self.code_versions:
            return self
        provenance = self.provenance
        if provenance and not self.code_versions and provenance.code_digest != digest:
            # A commit that held other code says nothing of this version.
            kept = Provenance() if provenance.code_digest else provenance
            provenance = kept.model_copy(update={"code_digest": digest})
        return self.model_copy(update={"provenance": provenance, "code_versions": [*self.code_versions, digest]})

    @property
    def metrics(self) -> dict[str, MetricInfo]:
        return {info.key: info for step in self.steps for info in step.metrics}

    def sources(self) -> list[SourceSpec]:
        step_sources = [source for step in self.steps for source in step.contexts.values()]
        return [*filter(None, [self.spec.query]), *self.spec.contexts.values(), *step_sources]

    def bound_columns(self) -> set[str]:
        """Returns the columns that hold the query, a context or a recorded answer."""
        return {source.column for source in (*self.sources(), self.spec.target) if source and source.column}
