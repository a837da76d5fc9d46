"""Groups tasks into messages. A message costs a worker milliseconds, but a large one would leave other workers idle."""

import math
from collections.abc import Iterator, Mapping

from evalfleet.runs.state import RunState
from evalfleet_shared.fleet.messages import MAX_MESSAGE_BYTES, Task

MAX_TASKS_PER_MESSAGE = 32
_MESSAGES_PER_SECOND = 6  # to each worker, at high rates
_ROUND_TRIPS_FOR_A_MESSAGE = 3  # a worker takes one at a time


def bytes_of(task: Task) -> int:
    return len(task.model_dump_json(exclude_defaults=True).encode())


def grouped(tasks: list[Task], sizes: Mapping[int, int], state: RunState) -> Iterator[list[Task]]:
    """`sizes` has each item's bytes."""
    most, group, size = _tasks_per_message(len(tasks), state), list[Task](), 0
    for task in (task for task in tasks if not task.alone):
        if group and (len(group) >= most or size + sizes[task.item] > MAX_MESSAGE_BYTES):
            yield group
            group, size = [], 0
        group.append(task)
        size += sizes[task.item]
    if group:
        yield group
    yield from ([task] for task in tasks if task.alone)


def _tasks_per_message(count: int, state: RunState) -> int:
    if state.embedded:
        return count
    if not (workers := [worker for worker in state.view.workers if worker.slots]):
        return 1
    half = min(worker.slots for worker in workers) // 2
    near = min(MAX_TASKS_PER_MESSAGE, half, 1 + int(state.throughput.rate / len(workers) / _MESSAGES_PER_SECOND))
    if not (round_trip := state.view.round_trip):
        return near
    used_meanwhile = min(worker.calls_per_second for worker in workers) * round_trip * _ROUND_TRIPS_FOR_A_MESSAGE
    return max(near, math.ceil(min(count / len(workers), half + used_meanwhile)))
