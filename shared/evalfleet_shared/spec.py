"""The experiment file's keys."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from evalfleet_shared import templates

DEFAULT_TIMEOUT = 600.0


def _function_path(path: str) -> str:
    module, _, name = path.partition(":")
    if not module or not name:
        raise ValueError('should name a function as "module:name"')
    return path


def _http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ValueError("should be a URL that starts with http:// or https://")
    if parts.password:
        raise ValueError("holds a password, which would be stored. Name a variable with a *_env key instead")
    return url


def _variable_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("should be the name of an environment variable, not its value")
    return name


def _short_for(key: str, schema: object) -> BeforeValidator:
    """Lets a bare string stand for a mapping with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, schema)


Template = Annotated[str, AfterValidator(templates.checked)]
FunctionPath = Annotated[str, AfterValidator(_function_path)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def one_of(self, *keys: str) -> str:
        """The one key of these that is set."""
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise ValueError(f"needs exactly one of {', '.join(keys)}")
        return given[0]


class Limited(Section):
    """Something that is called under the fleet's limits."""

    rpm: PositiveFloat | None = None
    max_in_flight: PositiveInt | None = None
    quota: str | None = None
    timeout: PositiveFloat = DEFAULT_TIMEOUT


class Price(Section):
    """USD per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat = 0
    cached_input: NonNegativeFloat | None = None


class ModelSpec(Limited):
    model: str = Field(min_length=1)
    base_url: HttpUrl | None = None
    api_key_env: VariableName | None = None
    api_key_function: FunctionPath | None = None
    api: Literal["chat", "responses"] = "chat"
    tpm: PositiveFloat | None = None
    params: dict[str, Any] = {}
    price: Price | None = None


class HttpSpec(Limited):
    url: Annotated[HttpUrl, AfterValidator(templates.checked)]
    method: Literal["GET", "POST", "PUT", "PATCH"] = "POST"
    headers: dict[str, str] = {}
    headers_env: dict[str, VariableName] = {}
    bearer_env: VariableName | None = None
    body: Any = None
    response: str | None = None


class SourceSpec(Section):
    """Where a query or a context comes from."""

    column: str | None = None
    template: Template | None = None
    value: Any = None
    file: str | None = None
    output: str | None = None
    function: FunctionPath | None = None
    http: HttpSpec | None = None
    response: str | None = None
    timeout: PositiveFloat = DEFAULT_TIMEOUT

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        self.one_of("column", "template", "value", "file", "output", "function", "http")
        return self

    @property
    def from_row(self) -> bool:
        """Whether the producer fills it in, as opposed to the worker."""
        return self.column is not None or self.template is not None


Source = Annotated[SourceSpec, _short_for("column", str | SourceSpec)]


class TargetSpec(Section):
    model: str | None = None
    column: str | None = None
    function: FunctionPath | None = None
    http: HttpSpec | None = None
    response: str | None = None
    system: Template | None = None
    prompt: Template | None = None
    tools: list[FunctionPath] = []
    max_turns: PositiveInt = 8
    self_assessment: bool = False
    timeout: PositiveFloat = DEFAULT_TIMEOUT

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.kind != "model" and (self.system or self.prompt or self.tools):
            raise ValueError("system, prompt and tools are for a model target")
        return self

    @property
    def kind(self) -> str:
        return self.one_of("model", "column", "function", "http")


class DatasetSpec(Section):
    path: str | None = None
    name: str | None = None
    id: str | None = None
    inputs: list[str] | None = None
    lists: dict[str, Annotated[str, Field(min_length=1)]] = {}
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.path and self.name:
            raise ValueError("takes a path or the name of a stored dataset, not both")
        return self


class GateRule(Section):
    metric: str
    mean: float | None = None
    pass_rate: Share | None = None
    min: float | None = None
    max_drop: NonNegativeFloat | None = None
    corpus: bool = False

    @model_validator(mode="after")
    def _has_a_bar(self) -> Self:
        if all(bar is None for bar in (self.mean, self.pass_rate, self.min, self.max_drop)):
            raise ValueError("needs one of mean, pass_rate, min, max_drop")
        return self


class ScheduleSpec(Section):
    cron: str
    timezone: str = "UTC"


class NotifySpec(Section):
    url_env: VariableName


class ExperimentSpec(Section):
    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")
    description: str | None = None
    metadata: dict[str, Any] = {}
    dataset: Annotated[DatasetSpec, _short_for("path", str | DatasetSpec)]
    query: Source | None = None
    models: dict[str, Annotated[ModelSpec, _short_for("model", str | ModelSpec)]] = {}
    target: TargetSpec
    contexts: dict[str, Source] = {}
    split: str = "last_turn"
    judge: str | None = None
    embedder: str | None = None
    evaluators: list[Any] = []
    repetitions: PositiveInt = Field(default=1, le=1000)
    concurrency: PositiveInt | None = None
    priority: int = 0
    retries: NonNegativeInt = 8
    patience: PositiveFloat = 600
    budget: PositiveFloat | None = None
    max_errors: Share = 0.05
    gate: list[GateRule] = []
    baseline: str = "previous"
    schedule: ScheduleSpec | None = None
    notify: NotifySpec | None = None
    keep: PositiveInt | None = None
