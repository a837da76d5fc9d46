"""The addresses of the pages."""

from collections.abc import Sequence
from urllib.parse import quote, urlencode


def to(path: str, **query: object) -> str:
    """Leaves out the parameters that are unset."""
    encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{encoded}" if encoded else path


def experiment(experiment_id: str, **query: object) -> str:
    return to(f"/experiments/{quote(experiment_id, safe='')}", **query)


def rows(experiment_id: str, **query: object) -> str:
    return to(f"{experiment(experiment_id)}/rows", **query)


def row(experiment_id: str, item: int) -> str:
    return f"{rows(experiment_id)}/{item}"


def label(experiment_id: str, **query: object) -> str:
    return to(f"{experiment(experiment_id)}/label", **query)


def image(digest: str) -> str:
    return f"/images/{digest}"


def comparison(base_id: str, candidate_id: str, **query: object) -> str:
    return to("/compare", base=base_id, candidate=candidate_id, **query)


def leaderboard(ids: Sequence[str], metric: str | None = None) -> str:
    return "/leaderboard?" + urlencode({"id": ids} | ({"metric": (metric,)} if metric else {}), doseq=True)


def slice_in_report(key: str) -> str:
    return to("#rows", **{"rows.slice": key})
