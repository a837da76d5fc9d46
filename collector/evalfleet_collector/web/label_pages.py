"""The page on which people label an experiment's answers. A GET writes nothing, not even the draw."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from evalfleet_collector.analysis.calibration.progress import progress_of
from evalfleet_collector.analysis.labels import drawing
from evalfleet_collector.analysis.labels.questions import Question, question_of, questions_of
from evalfleet_collector.analysis.labels.samples import labels_of
from evalfleet_collector.analysis.labels.subjects import subjects_of
from evalfleet_collector.present import links
from evalfleet_collector.present.documents import label_page, labelling
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.rows import rows_of
from evalfleet_collector.web.access import fields_of, not_done
from evalfleet_collector.web.common import ExperimentDep, ReaderDep, render
from evalfleet_collector.web.names import IdOrName
from evalfleet_collector.web.reader import Reader
from evalfleet_collector.web.sessions import visitor
from evalfleet_shared.errors import Refused
from evalfleet_shared.json_values import digest

Number = Annotated[int | None, Query(ge=0, lt=2**31)]

router = APIRouter()


@dataclass(frozen=True)
class Place:
    """Where a person is in the work. It is kept in the address, so each tab has its own."""

    until: Number = None  # how many labels there will be when the round ends; None before it begins
    skipped: Number = None  # the skipped items from this number on are shown first

    def at(self, item: int) -> "Place":
        return self if self.skipped is None else replace(self, skipped=item)


PlaceDep = Annotated[Place, Depends()]


class Shown(BaseModel):
    """What a form sends back about its item, so that one which has gone stale changes nothing."""

    item: int = Field(ge=0, lt=2**31)
    answer: str  # a digest of the answer, and of what was asked about it
    was: Literal["", "pass", "fail", "skip"] = ""


class Posted(Shown):
    choice: Literal["pass", "fail", "skip", "undo"]


async def _fields(request: Request) -> dict[str, str]:
    return fields_of(await request.body())


@router.get("/experiments/{id}/label")
def next_item(
    reader: ReaderDep, experiment: ExperimentDep, place: PlaceDep, metric: str = "", last: Number = None
) -> Response:
    db = reader.db
    try:
        questions = [question_of(db, experiment, metric)] if metric else questions_of(db, experiment)
    except Refused as refusal:
        return render("label_start", 400 if metric else 200, experiment=experiment, refusal=str(refusal))
    if not questions:
        return render("label_start", experiment=experiment, refusal=label_page.NO_METRIC)
    if len(questions) > 1 or not visitor.get().form_token:
        offers = [label_page.offer(each, labels_of(db, experiment, each.key)) for each in questions]
        return render("label_start", experiment=experiment, offers=offers)
    return _page(reader, questions[0], place, last=last)


@router.post("/experiments/{id}/label")
def choose(
    request: Request,
    reader: ReaderDep,
    fields: Annotated[dict[str, str], Depends(_fields)],
    id: IdOrName,
    metric: str,
    place: PlaceDep,
) -> Response:
    db = reader.db
    try:
        posted = Posted.model_validate(fields)
        question = question_of(db, reader.experiment(id), metric)
        now = _shown(db, question, posted.item)
        if now is None or now.answer != posted.answer:
            return not_done(request, 409, label_page.STALE)
        choice = None if posted.choice == "undo" else posted.choice
        if now.was in ("pass", "fail") and choice == "skip":
            return _onward(question, place.at(posted.item + 1))
        if now.was in ("pass", "fail") and now.was not in (posted.was, choice):
            return _page(reader, question, place, conflict=posted)
        if choice and not now.was:
            drawing.draw(db, question, 1)
        drawing.record(db, question, {posted.item: choice})
    except ValidationError:
        return not_done(request, 422, "The form is incomplete.")
    except HTTPException:
        return not_done(request, 404, f"{id} has been deleted, so your choice was not saved.")
    except Refused as refusal:
        return not_done(request, 409, f"Your choice was not saved. {refusal}")
    if choice is None:
        return _onward(question, place.at(posted.item))
    return _onward(question, place.at(posted.item + 1), last=posted.item)


def _onward(question: Question, place: Place, last: int | None = None) -> Response:
    """Redirects, so that reloading the next page sends nothing again. The anchor keeps each item in one place."""
    address = links.label(question.experiment.id, metric=question.key, last=last, **asdict(place))
    return RedirectResponse(f"{address}#label", 303)


def _shown(db: Database, question: Question, item: int) -> Shown | None:
    """Returns None for an item that has no answer."""
    if not (subject := subjects_of(db, question.experiment, [item]).get(item)):
        return None
    choice = drawing.choice_of(db, question, item)
    return Shown(item=item, answer=digest(subject.subject, question.digest), was=choice or "")


def _page(
    reader: Reader, question: Question, place: Place, last: int | None = None, conflict: Posted | None = None
) -> Response:
    """`last` is the item that was just labelled."""
    db, experiment = reader.db, question.experiment
    progress = progress_of(db, question)
    again = sorted(item for item in progress.labels.skipped if place.skipped is not None and item >= place.skipped)
    items = [conflict.item] if conflict else again or drawing.upcoming(db, question, 1)
    has_ended = not conflict and place.until is not None and progress.report.labels >= place.until
    if place.until is None or has_ended or not items:
        standing = label_page.between_rounds(progress, reader.summary(experiment))
    else:
        standing = label_page.within_round(progress, place.until)
    values: dict[str, Any] = {"standing": standing, "place": Place(standing.until, place.skipped if again else None)}
    if items and not has_ended and (shown := _shown(db, question, items[0])):
        [row] = rows_of(db, experiment, [shown.item])
        values |= {"shown": shown, "task": labelling.task_of(question, row)}
        values["conflict"] = conflict and label_page.conflict(shown.was)
    if last is not None and (previous := _shown(db, question, last)) and previous.was:
        [row] = rows_of(db, experiment, [last])
        values |= {"previous": previous, "outcome": label_page.outcome(question, row, previous.was)}
    values |= {"any_left": bool(items), "any_skipped": bool(progress.labels.skipped), "until": place.until}
    return render("label", 409 if conflict else 200, experiment=experiment, key=question.key, **values)
