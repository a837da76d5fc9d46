"""Gives each example the images of `target.images`, and says what is wrong with that column as a whole."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from evalfleet.datasets.columns import ABSENT
from evalfleet.datasets.image_files import ImageFiles, entries_in
from evalfleet.datasets.locations import locate, replaced
from evalfleet.datasets.saved_examples import Saved
from evalfleet.plans.builder import PlanBuilder
from evalfleet_collector.formatting import counted
from evalfleet_shared import templates
from evalfleet_shared.cells import parse_cell
from evalfleet_shared.errors import Problem
from evalfleet_shared.records.conversation import as_messages, conversation_in, media_in
from evalfleet_shared.records.examples import Example
from evalfleet_worker.evaluators.judges.base import Judge

KEY = ("target", "images")

_ROWS_LOOKED_AT = 200
_NAMES_IMAGES = re.compile(
    r"""(\[["'])?(data:image/.*|[^\n"]{1,500}\.(png|jpe?g|gif|webp)(\?\S+)?(["'].*\])?)""", re.IGNORECASE
)


class UnsentImages:
    """Finds a column of images where there is no `target.images`. A model that is sent none still answers."""

    def __init__(self, builder: PlanBuilder) -> None:
        target = builder.spec.target
        is_judged = any(isinstance(each, Judge) and each.needs_query for each in builder.evaluators)
        self._blind = (
            "the model" if builder.target.model else "the judge" if builder.target.column and is_judged else ""
        )
        self._rows_left = _ROWS_LOOKED_AT if self._blind and target and not target.images else 0
        self._filled, self._naming = Counter[str](), Counter[str]()  # cells, by column

    def note(self, example: Example, query_path: str | None, saved: Saved | None) -> None:
        if not self._rows_left:
            return
        self._rows_left -= 1
        if media_in([*as_messages(example.query), *(conversation_in(example.recorded) or ())]):
            return  # they are in its messages, and a column may only say where they came from
        for name, cell in (example.columns if saved and saved.images else example.inputs).items():
            first = cell[0] if isinstance(cell, list) and cell else cell
            text = first.strip() if isinstance(first, str) else ""
            self._filled[name] += text not in ("", "[]")
            if _NAMES_IMAGES.fullmatch(text) and not (name == query_path and " " in text):  # a question may end in one
                self._naming[name] += 1

    def warnings(self) -> Iterator[Problem]:
        """A column of links, of files or of prose has an image's name only now and then."""
        for name in (name for name, count in self._naming.items() if count > self._filled[name] / 2):
            what = f"the column {name!r} names images, and {self._blind} is not shown them."
            yield Problem(what, f"If it should be, write `images: {name}`.", key=("target",))


class ImageColumn:
    def __init__(self, path: str, files: ImageFiles) -> None:
        self.path, self._files = path, files
        self._column = path.removeprefix("inputs.").removeprefix("metadata.")
        self._has_any = False
        self._blank: list[str] = []  # where those rows are
        self._changed: dict[str, None] = {}

    def bind(self, example: Example, cell: Any, saved: Saved | None, where: str) -> None:
        """Raises Refused. The column stops being an input, since a name such as cat.png may give the answer away."""
        entries, before = [] if cell is ABSENT else entries_in(cell), saved.images if saved else {}
        images = example.images = self._files.of_row(entries, before)
        self._has_any |= bool(images)
        if not images and cell not in ([], "[]"):
            self._blank.append(where)
        self._changed |= {
            each.name: None for each in images if each.name and before.get(each.name, each.url) != each.url
        }
        if self._column in example.inputs:
            example.metadata[self._column] = example.inputs.pop(self._column)
        elif (place := locate(example, self.path)) and place.part == "inputs":  # it is within a column
            example.metadata[self._column] = cell
            rest = example.inputs[place.column] = replaced(parse_cell(example.inputs[place.column]), place.keys, None)
            if not any(templates.strings_in(rest)):
                example.metadata[place.column] = example.inputs.pop(place.column)
        if self._column in example.metadata and any(image.digest and not image.name for image in images):
            shown = [image.name or image.url for image in images]  # or each example would keep its data URLs
            example.metadata[self._column] = shown if shown[1:] else shown[0]

    def problems(self) -> list[Problem]:
        return [] if self._has_any else [Problem(f"the column {self.path!r} is blank in every row.", key=KEY)]

    def warnings(self) -> Iterator[Problem]:
        if self._blank:
            what = f"{self.path!r} is blank in {counted(len(self._blank), 'row')}, first at {self._blank[0]}."
            yield Problem(what, "Such a row runs with no image. Write [] where that is meant.", key=KEY)
        if self._changed:
            what = f"{counted(len(self._changed), 'file')} changed since these examples were saved, such as"
            yield Problem(
                f"{what} {next(iter(self._changed))!r}.", "Check that it is the image that is meant.", key=KEY
            )
