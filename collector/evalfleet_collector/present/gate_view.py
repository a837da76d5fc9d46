"""A gate's verdict in the terminal, with each rule's figures."""

from rich.text import Text

from evalfleet_collector.analysis.summary.models import GateResult
from evalfleet_collector.present.console import text
from evalfleet_collector.present.layout import labelled, one_line, show

_STYLES = {"pass": "green", "fail": "red", "inconclusive": "yellow", "skipped": "dim"}
_SHOWN_OFFENDERS = 3


def print_gate(gate: GateResult) -> None:
    rules = labelled()
    for rule in gate.rules:
        rules.add_row(text(rule.verdict, f"not dim {_STYLES[rule.verdict]}"), text(rule.title, "bold"))
        rules.add_row("", text(rule.message))
        for offender in rule.offenders[:_SHOWN_OFFENDERS]:
            rules.add_row("", text(one_line(f"- {offender}", 130), "dim"))
    if gate.rules:
        show(rules)
        show()
    against = text(f"  (baseline: {gate.baseline})" if gate.baseline else "", "dim")
    show(Text.assemble("Gate: ", (gate.verdict, f"bold {_STYLES[gate.verdict]}"), against))
    if gate.reason:
        show(text(gate.reason))
