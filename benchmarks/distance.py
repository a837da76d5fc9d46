"""How much of a fleet's rate is left when Redis is far away."""

from tests.support.proxy import Proxy

from benchmarks.rig import Rig

DELAY = 0.05  # seconds, each way
ITEMS = 2000
PRICED = {name: {"model": name, "price": {"input": 1, "output": 4}} for name in ("writer", "grader")}
# Each case allows 100 items a second: its seconds for a call, its worker's slots, its provider's rpm, and its keys.
CASES = {
    "100 slots, 0.5 s calls": (0.5, 100, 600_000, {}),
    "20 slots, 0.1 s calls": (0.1, 20, 600_000, {}),
    "100 slots, 0.5 s calls, a budget": (0.5, 100, 600_000, {"models": PRICED, "budget": 100}),
    "a quota of 6,000 a minute": (0.1, 100, 6000, {}),
    "`concurrency: 100`, 0.5 s calls": (0.5, 200, 600_000, {"concurrency": 100}),
}


def _rate(delay, latency, slots, rpm, keys):
    """Returns the items a second, and the seconds from start to exit."""
    with Rig() as rig:
        rig.provider("--latency", latency, "--rpm", rpm)
        rig.redis()
        url = rig.env["EVALFLEET_REDIS_URL"]
        with Proxy(int(url.rpartition(":")[2]), delay) as proxy:
            if delay:
                rig.env["EVALFLEET_REDIS_URL"] = proxy.in_url(f"{url}/0")
            rig.workers(1, slots)
            [rate] = rig.steady(run := rig.evalfleet("run", rig.experiment(ITEMS, **keys)), ITEMS)
            return rate, run.seconds


def distance():
    for name, case in CASES.items():
        (near, near_seconds), (far, far_seconds) = _rate(0, *case), _rate(DELAY, *case)
        yield {
            "the limit": name,
            "items/s, local": f"{near:.0f}",
            "items/s, 50 ms each way": f"{far:.0f}",
            "of the local rate": f"{far / near:.0%}",
            "start to exit, s": f"{near_seconds:.0f} and {far_seconds:.0f}",
        }
