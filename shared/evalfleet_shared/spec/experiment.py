"""The experiment file's keys. Their docstrings are the descriptions in its JSON Schema."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
    model_validator,
)

from evalfleet_shared.errors import Refused, problems_in
from evalfleet_shared.spec import values as kinds
from evalfleet_shared.spec.values import FunctionPath as FunctionPath
from evalfleet_shared.spec.values import HttpUrl, Share, Template, VariableName, short_for

DEFAULT_TIMEOUT = 600.0
MAX_NAME_LENGTH = 200
MAX_USER_TURNS = 200


def exceeds_max_errors(errored: int, total: int, max_errors: float) -> bool:
    """Exactly that share is allowed, though 0.29 * 100 is a little under 29 in floating point."""
    return errored > max_errors * total + 1e-9


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_boolean_as_number(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """Without this check, `keep: true` would keep one experiment."""
        value = validate(given)
        if isinstance(given, bool) and type(value) in (int, float):
            raise ValueError("should be a number")
        return value

    def one_of(self, *keys: str) -> str:
        """Returns the one key of these that is set. Raises ValueError unless there is exactly one."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(f"needs exactly one of {', '.join(keys)}")
        return given[0]


class Limited(Section):
    """Something that is called under the fleet's limits."""

    rpm: PositiveFloat | None = None
    """Requests a minute, for the whole fleet."""
    max_in_flight: PositiveInt | None = None
    """Calls at once, for the whole fleet."""
    quota: str | None = None
    """A name that makes several models or endpoints share one quota."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds of wall clock for one attempt."""


class Price(Section):
    """USD per million tokens."""

    input: NonNegativeFloat
    """For input tokens."""
    output: NonNegativeFloat = 0
    """For output tokens."""
    cached_input: NonNegativeFloat | None = None
    """For input tokens that the provider had cached. Default: as for other input."""
    cache_write: NonNegativeFloat | None = None
    """For input tokens that the provider wrote to its cache. Default: as for other input."""


class ModelSpec(Limited):
    """A model behind an OpenAI-compatible API."""

    model: str = Field(min_length=1)
    """The provider's name for it."""
    base_url: HttpUrl | None = None
    """Default: OPENAI_BASE_URL, then OpenAI."""
    api_key_env: VariableName | None = None
    """The name of the variable that holds the key. Default: OPENAI_API_KEY."""
    api_key_function: FunctionPath | None = None
    """A "module:name" that returns the key, for tokens that expire."""
    api: Literal["chat", "responses"] = "chat"
    """Chat Completions, or the Responses API."""
    tpm: PositiveFloat | None = None
    """Tokens a minute, for the whole fleet."""
    params: kinds.Params = {}
    """Passed on with every request, such as temperature."""
    price: Price | None = None
    """USD per million tokens. Default: what the reply reports, else the list price at its endpoint."""


class HttpSpec(Limited):
    """A request to a service of your own."""

    url: Annotated[HttpUrl, AfterValidator(kinds.template)]
    """A template."""
    method: Literal["GET", "POST", "PUT", "PATCH"] = "POST"
    """The HTTP method."""
    headers: kinds.Headers = {}
    """Templates, by header. No secrets: they would be stored."""
    headers_env: dict[str, VariableName] = {}
    """By header, the name of the variable that holds its value."""
    bearer_env: VariableName | None = None
    """The name of the variable that holds a bearer token."""
    body: kinds.Body = None
    """Its strings are rendered as templates, and it is then sent as JSON."""
    response: str | None = None
    """The dotted path to the wanted part of the reply."""


class SourceSpec(Section):
    """Where a query or a context comes from."""

    column: str | None = None
    """A column. Dots reach into nested values and lists."""
    template: Template | None = None
    """A template over the row's columns."""
    value: Any = None
    """The same value for every row."""
    file: str | None = None
    """A UTF-8 file, whose text is the same for every row."""
    output: str | None = None
    """A dotted path into the target's outputs."""
    function: FunctionPath | None = None
    """A "module:name" that the worker calls with each item."""
    http: HttpSpec | None = None
    """A request that the worker makes for each item."""
    response: str | None = None
    """The dotted path to the wanted part of what the function or request gives."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds for one call of the function."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.one_of("column", "template", "value", "file", "output", "function", "http")
        return self

    @property
    def from_row(self) -> bool:
        """The producer fills in such a source, and the worker any other."""
        return self.column is not None or self.template is not None

    @property
    def is_fetched(self) -> bool:
        """A worker has to make a call for such a source."""
        return self.function is not None or self.http is not None


Source = Annotated[SourceSpec, short_for("column", str | SourceSpec)]


class ToolSpec(Section):
    """A tool whose calls wait for approval."""

    function: FunctionPath
    """The tool, as "module:name"."""
    approve: kinds.Decision
    """The decision on each call: true, false, or a "module:name" that makes it."""


def _one_form_of_tool(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Validates only the form that was meant, since a union would report the errors of both."""
    if isinstance(given, str):
        return kinds.function_path(given)
    if not isinstance(given, Mapping | ToolSpec):
        raise ValueError('should be "module:name", or {function: "module:name", approve: false}')
    return ToolSpec.model_validate(given)


Tool = Annotated[FunctionPath | ToolSpec, WrapValidator(_one_form_of_tool)]


class TargetSpec(Section):
    """What answers the queries: one of model, column, function and http."""

    model: str | None = Field(default=None, min_length=1)
    """A name under `models`, or a model's own name."""
    column: str | None = None
    """The column that holds recorded answers."""
    function: FunctionPath | None = None
    """A "module:name" that takes a row's inputs."""
    http: HttpSpec | None = None
    """A request to a service of your own."""
    response: str | None = None
    """The dotted path to the answer among several outputs. Default: answer, else output."""
    system: Template | None = None
    """A template for the model's system message, or {file: PATH}."""
    prompt: Template | None = None
    """A template for the model's user message, or {file: PATH}. Default: the query."""
    images: str | None = Field(default=None, min_length=1)
    """The column that holds each row's images: paths under the dataset's folder, or URLs."""
    tools: list[Tool] = []
    """The functions that the model may call. One that waits for approval is {function, approve}."""
    max_turns: PositiveInt = 8
    """The most model calls for one answer, with tools."""
    stateful: bool = False
    """It remembers a simulated user's turns itself, so a conversation that is interrupted must start again."""
    self_assessment: bool = False
    """Also ask the model to assess its own answer."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds for one call of the function, or of a tool."""

    @model_validator(mode="before")
    @classmethod
    def _reject_bare_string(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError('should say its kind: {model: NAME}, {column: NAME} or {function: "module:name"}')
        return given

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.kind != "model" and (self.system or self.prompt or self.tools):
            raise ValueError("system, prompt and tools are for a model target")
        return self

    @property
    def kind(self) -> str:
        return self.one_of("model", "column", "function", "http")

    @property
    def tool_paths(self) -> list[str]:
        return [tool if isinstance(tool, str) else tool.function for tool in self.tools]


class UserSpec(Section):
    """A simulated user, who talks with the target: one of model, script and function."""

    model: str | None = Field(default=None, min_length=1)
    """A name under `models`, or a model's own name."""
    script: str | None = Field(default=None, min_length=1)
    """The column that holds the user's turns, in order."""
    function: FunctionPath | None = None
    """A "module:name" that takes the conversation so far, and returns the next message, or None when it is done."""
    instructions: Template | None = None
    """A template for who the user is and what they want, or {file: PATH}. The target never sees it."""
    max_turns: PositiveInt | None = Field(default=None, le=MAX_USER_TURNS)
    """The most messages that the user sends. Default: 10, or all of a script."""
    timeout: PositiveFloat = DEFAULT_TIMEOUT
    """Seconds for one call of the function."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.kind == "model" and not self.instructions:
            raise ValueError("a model needs `instructions`, which say what the user wants")
        return self

    @property
    def kind(self) -> str:
        return self.one_of("model", "script", "function")


class DatasetSpec(Section):
    """The examples."""

    path: str | None = None
    """A JSONL, JSON, CSV, TSV, YAML, xlsx or Parquet file. Text may be gzipped."""
    name: str | None = None
    """A stored dataset, in place of a path."""
    id: str | None = None
    """The column of ids. Default: id."""
    inputs: list[str] | None = None
    """The only columns that the target sees."""
    columns: kinds.ColumnNames | None = None
    """The names of the columns, for a CSV file, a TSV file or a sheet that has no header."""
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """By column, the separator that splits its cells into lists."""
    encoding: kinds.Encoding | None = None
    """Of a text file. Default: UTF-8."""
    delimiter: kinds.Delimiter | None = None
    """Between the cells of a CSV or TSV file. Default: whichever of comma, semicolon, tab and | fits."""
    sheet: str | None = None
    """The sheet to read, in a workbook with several."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path and self.name:
            raise ValueError("takes a path or the name of a stored dataset, not both")
        if "://" in (self.path or ""):
            raise ValueError("should be a file, not a URL. Download it first")
        if "\0" in (self.path or ""):
            raise ValueError("its path holds a NUL. Write backslashes in single quotes")
        return self


Dataset = Annotated[DatasetSpec, short_for("path", str | DatasetSpec)]


class GateRule(Section):
    """A bar that a metric must clear."""

    metric: str
    """The metric's key."""
    mean: float | None = None
    """The least mean; the greatest, where lower is better."""
    pass_rate: Share | None = None
    """The least share of all items that pass."""
    min: float | None = None
    """The worst value that any one item may have."""
    max_drop: NonNegativeFloat | None = None
    """The largest drop from the baseline that is tolerated."""
    corpus: bool = False
    """Use the corpus score: that of BLEU or chrF, from 0 to 100, or the macro-F1 of classification, from 0 to 1."""
    corrected: bool = Field(default=False, exclude_if=lambda corrected: not corrected)
    """Judge `pass_rate` by its interval, once people's labels on a random sample have corrected it."""

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if all(bound is None for bound in (self.mean, self.pass_rate, self.min, self.max_drop)):
            raise ValueError("needs one of mean, pass_rate, min, max_drop")
        if self.corrected and (self.corpus or (self.mean, self.min, self.max_drop) != (None, None, None)):
            raise ValueError("`corrected` goes only with pass_rate, so give any other bound or `corpus` its own rule")
        return self


class BaselineFile(Section):
    """A baseline that is read from an archive."""

    file: str
    """What `evalfleet export --format archive` wrote, relative to this file."""

    def __str__(self) -> str:
        return self.file


class ExplainSpec(Section):
    """What is done to say why the scores moved, when the gate does not pass."""

    rejudge: NonNegativeInt = 0
    """How many of the baseline's answers are judged again, to find out whether the judge has drifted."""


class ScheduleSpec(Section):
    """When `evalfleet serve` runs it."""

    cron: str
    """Five fields, such as "0 2 * * *"."""
    timezone: str = "UTC"
    """An IANA name, such as Europe/Berlin."""


class NotifySpec(Section):
    """Where the verdict is posted."""

    url_env: VariableName
    """The name of the variable that holds a Slack-compatible webhook's URL."""


class ExperimentSpec(Section):
    """The keys of any experiment. One that scores other experiments' answers needs no dataset or target."""

    name: Annotated[str, AfterValidator(kinds.one_line)] = Field(min_length=1, max_length=MAX_NAME_LENGTH)
    """Runs of one name make a history. Default: the file's name."""
    description: str | None = None
    """Free text, stored with the experiment."""
    metadata: dict[str, Any] = {}
    """Any values of your own, stored with the experiment."""
    dataset: Dataset = Field(default_factory=DatasetSpec)
    """The examples: a path, relative to this file, or a mapping."""
    query: Source | None = None
    """What the target is asked. Default: the column `query`, or the only input."""
    models: dict[str, Annotated[ModelSpec, short_for("model", str | ModelSpec)]] = {}
    """Models, by the names that the rest of the file uses."""
    target: TargetSpec | None = None
    """What answers the queries."""
    user: UserSpec | None = None
    """A simulated user, who talks with the target until done."""
    contexts: dict[str, Source] = {}
    """Sources of reference, grounding, chunks, keywords, tools, expected_tool_calls, or names of your own."""
    split: str = "last_turn"
    """How a conversation is judged: last_turn, full (the default with a user), per_turn, or a "module:name"."""
    judge: str | None = Field(default=None, min_length=1)
    """The model that judges."""
    embedder: str | None = Field(default=None, min_length=1)
    """The model for embedding metrics."""
    evaluators: list[Any] = []
    """Each is a name, or one name with its options."""
    summary_evaluators: list[FunctionPath] = []
    """Each is a "module:name" that scores the whole experiment. A gate may name their metrics."""
    code: list[str] = []
    """More folders to import your functions from, relative to this file."""
    repetitions: PositiveInt = Field(default=1, le=1000)
    """How many times each example is answered."""
    cluster: str | None = Field(default=None, min_length=1)
    """A column. Rows that share its value count as one unit in every interval and test."""
    concurrency: PositiveInt | None = None
    """A cap on the items in flight, over all workers."""
    priority: int = 0
    """Experiments with a higher one get workers and quota first."""
    retries: NonNegativeInt = 8
    """How many times a failing call is tried again."""
    patience: PositiveFloat = 600
    """Seconds that an outage may last before the experiment pauses."""
    budget: PositiveFloat | None = None
    """A cap on the cost, in USD."""
    max_errors: Share = 0.05
    """The share of items that may error before there is no verdict."""
    gate: list[GateRule] = []
    """The rules that make the verdict."""
    baseline: Annotated[str | BaselineFile, kinds.TEXT_OR_FILE] = "previous"
    """What max_drop compares with: previous, pinned, an id, another experiment's name, or {file: an archive}."""
    require_baseline: bool = False
    """Makes a max_drop that has nothing to compare with inconclusive. Otherwise it is skipped."""
    explain: ExplainSpec | None = Field(default=None, exclude_if=lambda explain: explain is None)
    """When the gate does not pass, says why the scores moved from the baseline's."""
    schedule: ScheduleSpec | None = None
    """When `evalfleet serve` runs it."""
    notify: NotifySpec | None = None
    """Where the verdict is posted."""
    keep: PositiveInt | None = None
    """How many of the newest experiments of this name are kept. Default: all."""

    @property
    def target_model(self) -> ModelSpec | None:
        """The target's model is None unless a model gave the answers."""
        return self.models.get(self.target.model or "") if self.target else None

    @property
    def user_model(self) -> ModelSpec | None:
        return self.models.get(self.user.model or "") if self.user else None

    @property
    def drop_rules(self) -> list[GateRule]:
        return [rule for rule in self.gate if rule.max_drop is not None]

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        """Raises Refused, with every problem."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise Refused(*problems_in(error, cls)) from None


class EvaluationSpec(ExperimentSpec):
    """An evalfleet experiment."""

    dataset: Dataset
    target: TargetSpec
    matrix: dict[str, list[Any] | dict[str, Any]] | None = Field(default=None, exclude=True)
    """Runs every combination. By dotted key, a list of values or a mapping of labels to values."""
