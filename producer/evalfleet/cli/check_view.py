"""`check` in the terminal."""

from evalfleet.runs.check import Check
from evalfleet_collector.formatting import money
from evalfleet_collector.present.console import console, duration, text


def print_check(check: Check) -> None:
    out = console()
    out.print(f"{check.examples:,} examples are valid, and make {check.items:,} items.")
    for probe in check.probes:
        outcome = "gave no answer" if probe.seconds is None else f"answered in {probe.seconds:.2f} s"
        out.print(text(f"{probe.model} {outcome}."))
    if ahead := check.forecast:
        out.print("\nA rough forecast, from one example:", style="bold")
        out.print(f"  calls   {ahead.calls:,}")
        out.print(f"  tokens  {ahead.input_tokens:,} in, {ahead.output_tokens:,} out")
        out.print(f"  cost    {money(ahead.cost)}")
        out.print(text(f"  time    {duration(max(1, ahead.seconds))} or more, at {ahead.limited_by}"))
    for warning in check.warnings:
        out.print(text(warning, "yellow"), soft_wrap=True)
