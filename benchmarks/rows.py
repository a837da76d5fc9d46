"""How long `rows` takes on a large experiment, from the start of its process to the end."""

import json
import random
import statistics

from benchmarks.rig import Rig

ITEMS, ROUNDS = 100_000, 9
TOPICS = ("billing", "delivery", "returns", "accounts", "warranty")
SENTENCE = "the order will be sent again within two days and you can follow it on our page or ask for a refund"
FILTERS = [
    "",
    "--outcome failed",
    "--outcome errored",
    "--outcome passed",
    "--metric f1",
    "--where topic=billing",
    "--where level=3",
    "--search voucher",
    "--search order",
    "--outcome failed --metric f1 --where topic=billing --search order",
    f"case-{ITEMS // 2}",
]


class SupportRig(Rig):
    def row(self, name, number):
        """Three answers in ten are wrong, five in all are absent, and one in a thousand offers a voucher."""
        rng = random.Random(number)
        query, reference, wrong = (" ".join(rng.choices(SENTENCE.split(), k=count)) for count in (20, 40, 40))
        said = (wrong if rng.random() < 0.3 else reference) + (" with a voucher" if number % 1000 == 1 else "")
        row = {"id": f"case-{number}", "topic": rng.choice(TOPICS), "level": rng.randint(1, 5), "query": query}
        return row | {"reference": reference} | ({"said": said} if number % (ITEMS // 5) else {})


def fill(rig):
    evaluators = ["exact_match", "non_empty", {"f1": {"threshold": 0.7}}]
    file = rig.experiment(ITEMS, target={"column": "said"}, evaluators=evaluators, max_errors=0.05)
    rig.evalfleet("run", file).wait()


def rows():
    with SupportRig() as rig:
        fill(rig)
        # Each round has every filter, so that a slow minute of the machine's falls on all alike.
        rounds = [[rig.evalfleet("rows", "bench", *f.split()).wait().seconds for f in FILTERS] for _ in range(ROUNDS)]
        for flags, seconds in zip(FILTERS, zip(*rounds, strict=True), strict=True):
            yield {
                "`rows ID`, with": f"`{flags}`" if flags else "no filter",
                "items that match": f"{matching(rig, flags):,}",
                "seconds": f"{statistics.median(seconds):.2f}",
                "range": f"{min(seconds):.2f}-{max(seconds):.2f}",
            }


def matching(rig, flags):
    return json.loads(rig.evalfleet("rows", "bench", "--json", *flags.split()).wait().stdout)["total"]
