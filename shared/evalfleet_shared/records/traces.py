"""An answer's calls as one trace."""

from evalfleet_shared.records.answers import Answer, ChildCall


def calls_of(answer: Answer) -> list[ChildCall]:
    return [*answer.calls, *(answer.own_calls or ())]


def next_number(answer: Answer) -> int:
    """Returns the first number that follows those of its calls."""
    return max((call.number + 1 for call in calls_of(answer) if call.number is not None), default=0)


def continue_trace(earlier: Answer, turn: Answer) -> Answer:
    """Returns the answer to a turn, with the calls of the earlier turns before its own.

    A turn whose meter began at `next_number(earlier)` keeps its numbers, and so the ids that the user's code saw.
    """
    first = min((call.number for call in calls_of(turn) if call.number is not None), default=0)
    shift = max(0, next_number(earlier) - first)

    def renumbered(call: ChildCall) -> ChildCall:
        numbers = {"number": call.number, "parent": call.parent}
        return call.model_copy(update={name: old + shift for name, old in numbers.items() if old is not None})

    trace = {
        "calls": [*earlier.calls, *map(renumbered, turn.calls)],
        "own_calls": [*(earlier.own_calls or ()), *map(renumbered, turn.own_calls or ())] or None,
        "omitted_calls": (earlier.omitted_calls or 0) + (turn.omitted_calls or 0) or None,
        "untraced_threads": earlier.untraced_threads or turn.untraced_threads,
    }
    return turn.model_copy(update=trace)
