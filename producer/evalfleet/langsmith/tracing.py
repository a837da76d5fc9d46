"""`trace` and `traceable`, which give a block or a function a run. An item keeps its runs as its trace."""

import inspect
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any, TypeVar, overload

from evalfleet.langsmith.run_tree import RunTree, as_outputs, get_current_run_tree
from evalfleet.runs.keywords import checked
from evalfleet.runs.unsupported import NO_ATTACHMENTS
from evalfleet_shared.errors import Problem, Refused, suggest
from evalfleet_shared.json_values import as_list
from evalfleet_shared.logs import log
from evalfleet_shared.records.answers import ChildCall
from evalfleet_worker.llm.caller import Caller, current_caller
from evalfleet_worker.llm.meter import RunNotes, current_parent
from evalfleet_worker.user_code import method_of, name_of

F = TypeVar("F", bound=Callable[..., Any])

# These say only where LangSmith would file a run.
_DESTINATIONS = "client project_name address replicas reference_example_id"
_OF_A_CALL = ("name", "metadata", "tags", "run_id", "parent", "on_end")
_MAX_CHUNKS = 100_000  # that are recorded of one generator, which may have no end


@cache
def warn_once(message: str) -> None:
    log.warning(message)


def warn_of_unknown(function: str, keywords: Iterable[str]) -> None:
    for keyword in keywords:
        warn_once(f"{function}({keyword}=) is not supported, and has no effect.")


def options_in(extra: object, label: str, allowed: Collection[str], only_warn: bool = False) -> dict[str, Any]:
    """Returns the options of a run that a `langsmith_extra` or its like gives. Raises Refused."""
    if not isinstance(extra, Mapping | None):
        raise Refused(f"{label} should be a dict.")
    given = {key: value for key, value in (extra or {}).items() if value and key not in _DESTINATIONS.split()}
    if "run_tree" in given and "parent" in allowed:  # an older name
        given["parent"] = given.pop("run_tree")
    if "metadata" in given.get("run_extra", ()) and len(given["run_extra"]) == 1:
        given["metadata"] = {**given.pop("run_extra")["metadata"], **given.get("metadata", {})}
    for key in [key for key in given if key not in allowed]:
        problem = Problem(f"{key!r} is not supported in {label}.", suggest(str(key), allowed))
        if not only_warn:
            raise Refused(problem)
        warn_once(str(problem))
        del given[key]
    return given


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Joins options of a run. Metadata and tags add up, and of the others the last wins."""
    return {
        **{key: value for layer in layers for key, value in layer.items()},
        "metadata": {key: value for layer in layers for key, value in (layer.get("metadata") or {}).items()},
        "tags": [tag for layer in layers for tag in as_list(layer.get("tags"))],
    }


class trace:
    """Gives a `with` or `async with` block a run, to which it can add outputs, metadata and tags."""

    @checked(_DESTINATIONS, {"attachments": NO_ATTACHMENTS})
    def __init__(
        self,
        name: str,
        run_type: str = "chain",
        *,
        inputs: Mapping[str, Any] | None = None,
        extra: Mapping[str, Any] | None = None,
        parent: RunTree | None = None,
        run_tree: RunTree | None = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: object = None,
        exceptions_to_handle: tuple[type[BaseException], ...] | None = None,
    ) -> None:
        own = {"parent": parent or run_tree, "tags": tags, "metadata": metadata, "run_id": run_id}
        options = merged(options_in(extra, "extra", ["metadata"]), own)
        self._begin = partial(RunTree.begin, name=name, run_type=run_type, inputs=inputs, **options)
        self._not_errors, self._stack = exceptions_to_handle, ExitStack()

    def __enter__(self) -> RunTree:
        run = self._begin(caller=current_caller.get())
        self._stack.enter_context(run.ending(self._not_errors))
        self._stack.enter_context(run.current())
        return run

    def __exit__(self, *raised: Any) -> None:
        self._stack.__exit__(*raised)

    async def __aenter__(self) -> RunTree:
        return self.__enter__()

    async def __aexit__(self, *raised: Any) -> None:
        self.__exit__(*raised)


@overload
def traceable(run_type: F, *, name: str | None = None, **options: Any) -> F: ...
@overload
def traceable(run_type: str = "chain", *, name: str | None = None, **options: Any) -> Callable[[F], F]: ...
@checked(f"{_DESTINATIONS} dangerously_allow_filesystem _invocation_params_fn")
def traceable(
    run_type: Any = "chain",
    *,
    name: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    tags: Iterable[str] | None = None,
    process_inputs: Callable[[dict[str, Any]], Any] | None = None,
    process_outputs: Callable[[Any], Any] | None = None,
    process_chunk: Callable[[Any], Any] | None = None,
    reduce_fn: Callable[[list[Any]], Any] | None = None,
    enabled: bool | None = None,
    exceptions_to_handle: tuple[type[BaseException], ...] | None = None,
    **unknown: Any,
) -> Any:
    """Decorates a function or a generator, so that each call has a run. A call may then pass `langsmith_extra`."""
    warn_of_unknown("traceable", unknown)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        options: dict[str, Any] = {"name": name or name_of(function), "metadata": metadata, "tags": as_list(tags)}
        options |= {"run_type": "chain" if callable(run_type) else run_type, "enabled": enabled is not False}
        processors = _Processors(process_inputs, process_outputs, process_chunk, reduce_fn)
        return _Traced(function, options, processors, exceptions_to_handle).wrapper()

    return decorate(run_type) if callable(run_type) else decorate


@dataclass(frozen=True)
class _Processors:
    """The user's functions that decide what is recorded, often to hide something."""

    inputs: Callable[[dict[str, Any]], Any] | None
    outputs: Callable[[Any], Any] | None
    chunk: Callable[[Any], Any] | None
    chunks: Callable[[list[Any]], Any] | None


def _processed(process: Callable[[Any], Any] | None, value: Any) -> Any:
    """If it fails, the call goes on, and what it may have been meant to hide is not recorded."""
    try:
        return process(value) if process else value
    except Exception as error:
        return {"omitted": f"{name_of(process)} raised {type(error).__name__}"}


@dataclass
class _Call:
    run: RunTree  # which is recorded
    shown: RunNotes | ChildCall | None  # which the function sees: at first `run`, or for the target the item's own
    function: Callable[[], Any]

    @contextmanager
    def running(self) -> Iterator[None]:
        """A generator may yield inside a `trace` block. It goes on in that block, and its consumer is outside it."""
        before = current_parent.get()
        current_parent.set(self.shown)
        try:
            yield
        finally:
            self.shown = current_parent.get()
            current_parent.set(before)


class _Traced:
    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], process: _Processors, not_errors: Any
    ) -> None:
        self._function, self._options, self._process, self._not_errors = function, options, process, not_errors
        self._signature = inspect.signature(function)

    def wrapper(self) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._call(args, kwargs) as call, call.running():
                return self._returned(call, call.function())

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self._call(args, kwargs) as call, call.running():
                return self._returned(call, await call.function())

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            with self._call(args, kwargs) as call, self._chunks(call) as note:
                inner = call.function()
                step = partial(inner.send, None)
                while True:
                    try:
                        with call.running():
                            chunk = step()
                    except StopIteration as end:
                        return end.value
                    try:
                        step = partial(inner.send, (yield note(chunk)))
                    except BaseException as thrown:
                        step = partial(inner.throw, thrown)

        async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            with self._call(args, kwargs) as call, self._chunks(call) as note:
                inner = call.function()
                step = partial(inner.asend, None)
                while True:
                    try:
                        with call.running():
                            chunk = await step()
                    except StopAsyncIteration:
                        return
                    try:
                        step = partial(inner.asend, (yield note(chunk)))
                    except BaseException as thrown:
                        step = partial(inner.athrow, thrown)

        kinds: dict[Callable[[Any], bool], Callable[..., Any]] = {
            inspect.iscoroutinefunction: call_async,
            inspect.isgeneratorfunction: generate,
            inspect.isasyncgenfunction: generate_async,
        }
        return wraps(self._function)(next((each for fits, each in kinds.items() if fits(self._function)), call))

    @contextmanager
    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[_Call]:
        take = kwargs.get if "langsmith_extra" in self._signature.parameters else kwargs.pop
        options = merged(self._options, options_in(take("langsmith_extra", None), "langsmith_extra", _OF_A_CALL))
        on_end, caller = options.pop("on_end", None), current_caller.get()
        root = RunTree.root_of(caller) if caller and self._is_target(caller) else None
        run = RunTree.begin(caller, inputs=self._inputs(args, kwargs), **options)
        if root:
            root.stand_for(run)
            self._warn_of_what_is_kept()
        shown = root or run
        if (wanted := self._signature.parameters.get("run_tree")) and self._lacks(wanted, args, kwargs):
            kwargs["run_tree"] = shown
        try:
            with run.ending(self._not_errors):
                yield _Call(run, shown, partial(self._function, *args, **kwargs))
        finally:
            if on_end:
                on_end(shown)

    def _lacks(self, parameter: inspect.Parameter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return parameter.name not in kwargs and parameter.name not in self._signature.bind_partial(*args).arguments

    def _is_target(self, caller: Caller) -> bool:
        """Returns whether this call is the one that evalfleet makes of the item's target."""
        path = caller.spec.target.function if caller.spec.target and caller.role == "target" else None
        if path is None or get_current_run_tree() is not caller.meter.root or caller.meter.root is None:
            return False
        target: Any = method_of(caller.code.function(path))
        while isinstance(target, partial):
            target = target.func
        is_first = not RunTree.root_of(caller).child_runs
        return is_first and inspect.unwrap(getattr(target, "__func__", target)) is inspect.unwrap(self._function)

    def _warn_of_what_is_kept(self) -> None:
        if self._process.inputs or self._process.outputs or not self._options["enabled"]:
            warn_once(
                f"{self._options['name']} is the target, so its example and what it returns are stored and scored as "
                "they are. process_inputs, process_outputs and enabled change only its entry in run.child_runs."
            )

    def _inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        inputs = {}
        with suppress(TypeError):  # the call itself will say what is wrong
            given = self._signature.bind_partial(*args, **kwargs).arguments
            inputs = {key: value for key, value in given.items() if key not in ("self", "langsmith_extra")}
        processed = _processed(self._process.inputs, inputs)
        return dict(processed) if isinstance(processed, Mapping) else {"input": processed}

    def _returned(self, call: _Call, result: Any) -> Any:
        if result is not None or not call.run.outputs:
            call.run.end(outputs=as_outputs(_processed(self._process.outputs, result)))
        return result

    @contextmanager
    def _chunks(self, call: _Call) -> Iterator[Callable[[Any], Any]]:
        """Gives a function that notes a chunk and returns it. What has been noted becomes the outputs."""
        chunks: list[Any] = []

        def note(chunk: Any) -> Any:
            if len(chunks) < _MAX_CHUNKS:
                chunks.append(_processed(self._process.chunk, chunk))
            return chunk

        try:
            yield note
        finally:
            self._returned(call, _processed(self._process.chunks, chunks))
