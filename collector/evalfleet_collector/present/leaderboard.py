"""Writes a leaderboard out: as one HTML file with its chart and its answers, or as Markdown for a pull request."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from evalfleet_collector.analysis.comparison.disputes import Disputes
from evalfleet_collector.analysis.leaderboard import Leaderboard
from evalfleet_collector.present import html, markdown
from evalfleet_collector.present.documents.leaderboard import leaderboard_document, names_of, score_name
from evalfleet_collector.present.gallery import ReportGallery
from evalfleet_collector.present.model import Document
from evalfleet_collector.present.scatter import Scatter, scatter_of
from evalfleet_collector.present.text import Text
from evalfleet_collector.store.database import Database
from evalfleet_collector.store.experiments import Experiment

MAX_EXAMPLES = 200
MAX_SIDE_BY_SIDE = 12  # entries


@dataclass(frozen=True)
class LeaderboardReport:
    db: Database
    board: Leaderboard
    document: Document
    names: dict[str, str]  # by id
    measure: Text
    chart: Scatter | None
    disputes: Disputes
    hidden_entries: int  # whose answers are not shown


def build_leaderboard_report(db: Database, experiments: Sequence[Experiment], board: Leaderboard) -> LeaderboardReport:
    by_id = {experiment.id: experiment for experiment in experiments}
    shown = [by_id[entry.id] for entry in board.entries[:MAX_SIDE_BY_SIDE]]
    return LeaderboardReport(
        db,
        board,
        leaderboard_document(board),
        names_of(board),
        score_name(board),
        scatter_of(board),
        Disputes(db, shown, board.metric, {entry.id for entry in board.ranked}),
        len(board.entries) - len(shown),
    )


def write_html(report: LeaderboardReport, out: TextIO) -> None:
    templates = html.environment(gallery=(gallery := ReportGallery(report.db)))
    macros: Any = templates.get_template("board.html").module
    chosen = enumerate(report.disputes.examples(report.disputes.order[:MAX_EXAMPLES]))
    examples = html.fit((rank, macros.example(attempts, report, open=rank == 0)) for rank, attempts in chosen)
    out.write(
        gallery.filled(templates.get_template("leaderboard_report.html").render(report=report, examples=examples))
    )


def write_markdown(board: Leaderboard, out: TextIO) -> None:
    ids = [board.id] if board.id else [entry.id for entry in board.entries]
    metric = ["--metric", board.metric] if board.metric else []
    command = shlex.join(["evalfleet", "leaderboard", *ids, *metric, "-o", "leaderboard.html"])
    markdown.write_document(leaderboard_document(board), f"To read the answers: {markdown.code(command, 2000)}", out)
