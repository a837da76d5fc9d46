"""Which part of a long list a page shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Paging:
    asked: int  # the page that the address names, counted from 1
    size: int
    total: int

    @property
    def last(self) -> int:
        return max(1, -(-self.total // self.size))

    @property
    def page(self) -> int:
        """A page past the end is the last one, since a list can shrink under a link to it."""
        return min(self.asked, self.last)

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.size

    @property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size)
