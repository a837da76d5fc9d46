"""A corpus score is one for many items at once, which is not the mean of theirs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pydantic import BaseModel, Field

if TYPE_CHECKING:  # NumPy is slow to import
    from numpy.typing import NDArray


class ClassScores(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int  # the scored items that have it as their reference


class CorpusScore(BaseModel):
    score: float
    signature: str
    name: str = Field(default="corpus", exclude_if=lambda name: name == "corpus")  # shown beside the metric's key
    classes: dict[str, ClassScores] = Field(default={}, exclude_if=lambda classes: not classes)
    # Counts of items by reference, and then by answer. Those of 0 are left out.
    confusion: dict[str, dict[str, int]] = Field(default={}, exclude_if=lambda confusion: not confusion)


class Unscored(NamedTuple):
    """What is known of the items that errored."""

    items: int
    share: float  # of the items or of the references' length, whichever is larger
    new_references: int  # at most so many of their distinct references are those of no scored item


class BlockPage(NamedTuple):
    """Some items' statistics, each with the block that it is resampled in and its weight there."""

    statistics: "NDArray[Any]"
    blocks: "NDArray[Any]"
    weights: "NDArray[Any]"


class BlockSums(NamedTuple):
    sums: "NDArray[Any]"  # a row for each block
    scorer: Callable[[list[float]], float]  # of any weighted sum of those rows
    fingerprints: "NDArray[Any]"  # a row for each block, which is equal in two experiments if its statistics are


class CorpusScorer(Protocol):
    """Adds up items' stored statistics. They come as an array of `dtype`, with a row for each item."""

    name: str
    span: float  # the score runs from 0 to this
    dtype: type

    def fits(self, statistics: Sequence[object]) -> bool:
        """Returns whether an item could have these."""

    def add(self, statistics: "NDArray[Any]") -> None: ...

    def score(self) -> CorpusScore | None:
        """Returns the score of all that was added, or None if nothing was."""

    def block_sums(self, pages: Iterable[BlockPage], blocks: int) -> BlockSums | None:
        """Returns what a bootstrap resamples, or None if there are no pages."""

    def bounds(self, observed: CorpusScore, unscored: Unscored) -> tuple[float, float]:
        """Returns the score had the errored items all been wrong, and had they all been right."""

    def warnings(self, key: str, observed: CorpusScore) -> Iterator[str]:
        """Yields the reasons to doubt the score of the metric with this key."""
