"""What is said about an experiment's clusters, and about passing in k trials."""

from collections.abc import Iterator

from evalfleet_collector.analysis.summary.models import Summary
from evalfleet_collector.formatting import counted, percent
from evalfleet_collector.present.model import Cell, Line, Note, Number, Section, Table
from evalfleet_collector.present.text import Quoted

_MAX_COLUMNS = 6
_ROUND_KS = (1, 2, 5, 10, 100)


def cluster_lines(summary: Summary) -> Iterator[Line]:
    if clusters := summary.clusters:
        text = (f"{clusters.count:,} by ", Quoted(clusters.column) if clusters.column else "conversation")
        sizes = f"{counted(clusters.largest, 'example')} each"
        if clusters.smallest < clusters.largest:
            sizes = f"{clusters.smallest:,} to {sizes}"
        worth = f", as {clusters.effective:,.0f} of equal size" if round(clusters.effective) < clusters.count else ""
        yield Line("clusters", text, f"{sizes}; the intervals rest on these{worth}")


def reliability_sections(summary: Summary) -> Iterator[Section]:
    """Yields one, unless the table of metrics already has every k."""
    most = max((len(metric.pass_all or ()) for metric in summary.metrics.values()), default=0)
    tasks = summary.clusters if summary.clusters and summary.clusters.are_tasks else None
    if not most or (most <= 2 and not tasks):
        return
    if most == 1:
        note = Note("pass@k and pass^k stop at k=1, since a cluster has only one example.", "soft")
        yield Section("reliability", "", [note])
        return
    ks = range(1, most + 1) if most <= _MAX_COLUMNS else [*(k for k in _ROUND_KS if k < most), most]
    rows = [
        {"trials": Cell((Quoted(key), f" {name}")), **{f"k={k}": Number(percent(chances.get(str(k)))) for k in ks}}
        for key, metric in summary.metrics.items()
        for name, chances in (("pass@k", metric.pass_at), ("pass^k", metric.pass_all))
        if chances
    ]
    trials = "rows of a cluster" if tasks else "repetitions of an example"
    legend = f"pass@k: any of k {trials} passes; pass^k: all of them do."
    if any(metric.pass_all and metric.scored < summary.items.total for metric in summary.metrics.values()):
        legend += " A trial with no score counts as not passed, which lowers both."
    if tasks and tasks.smallest < tasks.largest:
        legend += " Each cluster counts once, and k stops at the smallest."
    if len(ks) < most:
        legend += " `--json` has every k."
    yield Section("reliability", "Reliability", [Table(rows), Note(legend, "soft")])
