"""The run of a traced block or function, while it is going on, and what is recorded of it for its item."""

import asyncio
import os
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from evalfleet.runs.keywords import checked
from evalfleet.runs.unsupported import missing_attribute
from evalfleet_shared.errors import Problem, Refused
from evalfleet_shared.json_values import as_list, to_json_value
from evalfleet_shared.records.answers import ChildCall
from evalfleet_shared.records.run_ids import call_run_id, item_run_id
from evalfleet_shared.records.traces import CANCELLED, MAX_CALLS
from evalfleet_worker.errors import error_message
from evalfleet_worker.llm.caller import Caller, current_caller
from evalfleet_worker.llm.meter import RunNotes, current_parent
from evalfleet_worker.llm.uncounted import note_untraced, watched_caller
from evalfleet_worker.storable import storable_tags, storable_values

_rooting = threading.Lock()  # several of an item's threads may be the first to ask for its run


class RunTree(RunNotes):
    """A run that the user's code may add to. Only those of an item's target are kept."""

    def __init__(self, name: str, run_type: str, caller: Caller | None, parent: "RunTree | None" = None) -> None:
        super().__init__()
        self.name, self.run_type, self.parent_run, self._caller = name, run_type, parent, caller
        self.id = uuid.uuid4()
        self.inputs: dict[str, Any] = {}
        self.child_runs: list[RunTree] = []
        self.start_time, self._began = datetime.now(UTC), time.monotonic()
        self.end_time: datetime | None = None
        self.session_id = caller.claim.manifest.experiment if caller else None
        self.reference_example_id = caller.claim.task.example.id if caller else None
        self.record = ChildCall(name=name, kind=run_type, started_at=self.start_time.timestamp())
        self._is_recorded = False
        self._thread: int | None = None  # in which it began
        self._holder: ChildCall | None = None  # the record under which the calls that are made in it go

    @classmethod
    def root_of(cls, caller: Caller) -> "RunTree":
        """Returns the step's own run. That of a target has the id which its row will have."""
        with _rooting:
            if not isinstance(root := caller.meter.root, RunTree):
                root = caller.meter.root = cls("target" if caller.role == "target" else "evaluator", "chain", caller)
                root.inputs = to_json_value(caller.claim.task.example.inputs)
                root.id = _item_run_id(caller) or root.id
        return root

    @classmethod
    def begin(
        cls,
        caller: Caller | None,
        name: str,
        run_type: str,
        inputs: Mapping[str, Any] | None = None,
        parent: object = None,
        metadata: Mapping[str, Any] | None = None,
        tags: Iterable[str] | None = None,
        run_id: object = None,
        enabled: bool = True,
        tree_only: bool = False,
    ) -> Self:
        """Starts a run inside `parent`, or else inside the current one, whose metadata and tags it inherits."""
        if not isinstance(parent, RunTree | None):
            fix = "Give a run from trace or get_current_run_tree."
            raise Refused(Problem(f"A parent of type {type(parent).__name__} is not supported.", fix))
        was_handed, thread = parent is not None, threading.get_ident()
        parent = parent or get_current_run_tree()
        if parent and not caller:  # a pool's job finds its parent in another thread
            tree_only = tree_only or bool(parent.record.tree_only) or not (was_handed or parent._thread == thread)
        caller = caller or (parent._caller if parent else None)  # a thread may be handed a run without its context
        run = cls(str(name), str(run_type), caller, parent)
        run._thread, run.record.tree_only = thread, tree_only or None
        inherited = parent or RunNotes()
        run.inputs, run.metadata = dict(inputs or {}), {**inherited.metadata, **(metadata or {})}
        run.tags = [*inherited.tags, *(tag for tag in as_list(tags) if tag not in inherited.tags)]
        if run_id is not None:
            run.id = as_uuid(run_id, "run_id")
            run.record.id = run.id.hex
        if parent and len(parent.child_runs) < MAX_CALLS:
            parent.child_runs.append(run)
        tool = current_parent.get()
        run._holder = (parent and parent._holder) or (tool if isinstance(tool, ChildCall) else None)
        if enabled and not caller:
            note_untraced()
        elif enabled and caller and caller.role == "target":
            run._record_for(caller)
        return run

    def stand_for(self, target: "RunTree") -> None:
        """Makes this, the item's own run, take the place of the run of its traced target."""
        self.add_metadata(target.metadata)
        self.add_tags(target.tags)
        target.record.is_target, self._holder = True, target._holder

    @property
    def trace_id(self) -> uuid.UUID:
        return self.parent_run.trace_id if self.parent_run else self.id

    @property
    def parent_run_id(self) -> uuid.UUID | None:
        return self.parent_run.id if self.parent_run else None

    @property
    def extra(self) -> dict[str, Any]:
        return {"metadata": self.metadata}

    @property
    def latency(self) -> float | None:
        return (self.end_time - self.start_time).total_seconds() if self.end_time else None

    @checked()
    def add_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.metadata.update(metadata)

    @checked()
    def add_tags(self, tags: Iterable[str] | str) -> None:
        self.tags.extend(as_list(tags))

    @checked()
    def add_inputs(self, inputs: Mapping[str, Any]) -> None:
        self.inputs.update(inputs)

    @checked()
    def add_outputs(self, outputs: Any) -> None:
        self.outputs = {**(self.outputs or {}), **as_outputs(outputs)}

    @checked(unsupported={"usage_metadata": "Tokens and cost are counted for a client from wrap_openai."})
    def set(
        self,
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Any = None,
        tags: Iterable[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Replaces the inputs and tags, and adds to the metadata. `outputs` replace what the function will return."""
        if inputs is not None:
            self.inputs = dict(inputs)
        if outputs is not None:
            self.outputs, self.outputs_are_final = as_outputs(outputs), True
        if tags is not None:
            self.tags = as_list(tags)
        self.metadata.update(metadata or {})

    @checked(unsupported={"events": "Put them in the run's metadata.", "status": "Give error= alone."})
    def end(
        self,
        *,
        outputs: Any = None,
        error: str | None = None,
        end_time: datetime | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        if outputs is not None and not self.outputs_are_final:
            self.add_outputs(outputs)
        self.error = self.error if error is None else error
        self.end_time = (end_time or datetime.now(UTC)).astimezone(UTC)
        self.metadata.update(metadata or {})

    @checked()
    def post(self, exclude_child_runs: bool = True) -> None:
        """There is nothing to send: a run is recorded when its block ends."""

    @checked("exclude_inputs")
    def patch(self) -> None:
        """There is nothing to send, as for `post`."""

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the run that `get_current_run_tree` gives, within the block."""
        before = current_parent.get()
        current_parent.set(self)
        try:
            yield
        finally:
            current_parent.set(before)  # a token would be refused where a generator is closed in another context

    @contextmanager
    def ending(self, not_errors: Any = None) -> Iterator[None]:
        """Ends the run with the block. An exception is its error, unless it is of one of the types `not_errors`."""
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            if not isinstance(error, tuple(as_list(not_errors))):
                self.error = error_message(error) if isinstance(error, Exception) else CANCELLED
            raise
        finally:
            self.end_time = self.end_time or datetime.now(UTC)
            if self._is_recorded:
                self._complete_record()

    def __repr__(self) -> str:
        return f"<RunTree {self.name} {self.id}>"

    if not TYPE_CHECKING:  # a type checker should still report a misspelt name

        def __getattr__(self, name: str) -> Any:
            raise missing_attribute("RunTree", name, dir(self))

    def _record_for(self, caller: Caller) -> None:
        record = self.record
        record.unfinished = True
        if not caller.meter.add_call(record, self._holder):
            return
        self._is_recorded, self._holder = True, record
        # Now, since the function may change its arguments, or never end.
        record.inputs, self._first_inputs = self._storable(self.inputs), dict(self.inputs)
        if record.id is None and record.number is not None and (item := _item_run_id(caller)):
            self.id = call_run_id(item, record.number)

    def _storable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The row's images are already stored."""
        return storable_values(self._caller.claim.images.referenced(values) if self._caller else values)

    def _complete_record(self) -> None:
        record, first = self.record, self._first_inputs
        if self.inputs.keys() != first.keys() or any(self.inputs[name] is not first[name] for name in first):
            record.inputs = self._storable(self.inputs)
        if self.outputs:
            record.outputs = self._storable(as_outputs(self.outputs))
        record.name, record.error = str(self.name), None if self.error is None else str(self.error)
        record.metadata, record.tags = storable_values(self.metadata), storable_tags(self.tags)
        record.latency = record.latency or time.monotonic() - self._began
        record.unfinished = None


def get_current_run_tree() -> RunTree | None:
    """Returns the run of the innermost `trace` or `@traceable`, or else that of the item's step, or else None."""
    run, caller = current_parent.get(), current_caller.get() or watched_caller()
    if isinstance(run, RunTree) and caller in (None, run._caller):
        return run
    return RunTree.root_of(caller) if caller else None


def _leave_the_item() -> None:
    """A forked process has a copy of its item, but not the event loop for which a wrapped client would wait."""
    current_caller.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_item)


def as_outputs(result: Any) -> dict[str, Any]:
    return dict(result) if isinstance(result, Mapping) else {"output": result}


def as_uuid(given: object, name: str) -> uuid.UUID:
    try:
        return uuid.UUID(str(given))
    except ValueError:
        raise Refused(f"{name} should be a UUID, such as a run's `id`.") from None


def _item_run_id(caller: Caller) -> uuid.UUID | None:
    claim = caller.claim
    if caller.role != "target":
        return None
    return item_run_id(claim.manifest.experiment, claim.task.example.id, claim.task.repetition)
