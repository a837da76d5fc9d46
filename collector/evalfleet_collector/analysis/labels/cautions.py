"""Says which labels do not count, or are open to doubt, and how to mend that."""

from collections.abc import Iterator

from evalfleet_collector.analysis.labels.samples import Labels
from evalfleet_collector.formatting import counted
from evalfleet_collector.stats.intervals import wilson


def cautions(labels: Labels) -> Iterator[str]:
    if (compared := labels.agreed + labels.disagreed) and wilson(labels.agreed, compared)[1] < 0.5:
        yield (
            f"The judge agrees with only {labels.agreed:,} of the sample's {compared:,} labels, which is worse than"
            " tossing a coin. Check that neither has pass and fail the wrong way round: a pass, or 1, is the good"
            " outcome."
        )
    if count := len(labels.skipped):
        yield (
            f"Skipped, cleared or left blank: {counted(count, 'item')} of the sample. Each could be a pass or a fail,"
            " so the interval is wider until they have labels."
        )
    if count := len(labels.chosen):
        yield (
            f"Not drawn at random: {counted(count, 'label')}, which only `calibrate` uses. Label the items that"
            " `evalfleet label` draws: one of these counts too once a draw reaches it."
        )
    if count := len(labels.stranded):
        yield (
            f"Not counted yet: {counted(count, 'label')} from another experiment's sample. Alone, they would stand only"
            " for the answers that the two share. They join this sample as you label the items that are drawn next."
        )
    if count := labels.lost_failures:
        yield (
            f"Changed or removed since people failed them: {counted(count, 'answer')} of the sample. If that was done"
            " because of those labels, the corrected rate is too high. Label other examples, or all of these."
        )
    if count := labels.outdated:
        yield (
            f"Given under other criteria: {counted(count, 'label')}. If the metric now asks something else, give it"
            " another key, and label that."
        )
    if count := labels.revised:
        yield (
            f"Changed to agree with the judge, once its verdict could be seen: {counted(count, 'label')}, which may"
            " flatter it."
        )
