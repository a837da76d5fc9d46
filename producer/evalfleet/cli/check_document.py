"""What `check` says."""

from evalfleet.runs.check import Check
from evalfleet_collector.formatting import counted, money
from evalfleet_collector.present.console import duration
from evalfleet_collector.present.model import Document, Line, Lines, Note, Section
from evalfleet_collector.present.text import Quoted


def check_document(check: Check) -> Document:
    over = f" over {counted(len(check.variants), 'variant')}" if check.variants else ""
    valid = Note(f"{check.examples:,} examples are valid, and make {check.items:,} items{over}.")
    probes = Section("probes", "", [valid])
    for probe in check.probes:
        outcome = "gave no answer" if probe.seconds is None else f"answered in {probe.seconds:.2f} s"
        probes.blocks.append(Note((Quoted(probe.model), f" {outcome}.")))
    sections = [probes]
    if forecast := check.forecast:
        lines = [
            Line("calls", f"{forecast.calls:,}"),
            Line("tokens", f"{forecast.input_tokens:,} in, {forecast.output_tokens:,} out"),
            Line("cost", money(forecast.cost)),
            Line("time", f"{duration(max(1, forecast.seconds))} or more, at {forecast.limited_by}"),
        ]
        sections.append(Section("forecast", "A rough forecast, from one example", [Lines(lines)]))
    return Document(sections=[*sections, Section("warnings", "", [Note(each, "unsure") for each in check.warnings])])
