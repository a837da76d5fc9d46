"""`status` in the terminal."""

from rich.text import Text

from evalfleet_collector.analysis.status import FleetStatus
from evalfleet_collector.present.console import console, table, text


def print_status(status: FleetStatus) -> None:
    out = console()
    for entry in status.experiments:
        counts = f"  {entry.status}: {entry.items.done:,}/{entry.items.total:,} done, {entry.items.errored:,} errored"
        out.print(Text.assemble(text(entry.id, "bold"), counts))
        if sentence := entry.limited_by or entry.reason:
            out.print(text(f"  {sentence}"), soft_wrap=True)
    if not status.experiments:
        out.print("Nothing is running, queued or paused.")
    if status.workers == []:
        out.print("\nNo worker is alive.")
    if status.workers:
        workers = table("worker", ">items", ">slots")
        for worker in status.workers:
            workers.add_row(text(worker.id), str(worker.items), str(worker.slots or "stopping"))
        out.print("", workers)
    if status.quotas:
        quotas = table("quota", ">calls/min", ">rpm", ">tpm", ">in flight", "trouble")
        for quota in status.quotas:
            figures = [
                f"{figure:,.0f}" if figure is not None else "-"
                for figure in (quota.calls_per_minute, quota.rpm, quota.tpm)
            ]
            quotas.add_row(text(quota.name), *figures, str(quota.in_flight), text(quota.trouble or "", "red"))
        out.print("", quotas)
