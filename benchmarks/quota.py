"""How much of a provider's quota three workers use, and how often they trip it."""

import json

from benchmarks.rig import Rig

RPM, TPM = 1800, 120_000
SLOW = ("--latency", 0.2, "--jitter", 0.5)


def _measure(case, flags, limits, items, experiments=1):
    with Rig() as rig:
        rig.provider(*SLOW, *flags)
        rig.redis()
        rig.workers(3)
        writer = {"model": "writer", "params": {"max_tokens": 60}, **limits}
        keys = {"models": {"writer": writer}, "evaluators": ["exact_match"]}
        files = [rig.experiment(items // experiments, f"run{n}", **keys) for n in range(experiments)]
        runs = [rig.evalfleet("run", file, "--json") for file in files]
        counts = [json.loads(run.wait(expected=None).stdout)["items"] for run in runs]
        stats = rig.stats()
    used = stats["tokens_counted"] / TPM if "--tpm" in flags else stats["served"] / RPM
    return {
        "case": case,
        "seconds": f"{stats['span']:.0f}",
        "quota used": f"{used * 60 / stats['span']:.1%}",
        "throttled": f"{stats['throttled'] / (stats['served'] + stats['throttled']):.2%}",
        "lost": items - sum(count["done"] - count["errored"] for count in counts),
    }


def quota():
    yield _measure("`rpm` configured", ("--rpm", RPM), {"rpm": RPM}, 1900)
    yield _measure("learned from headers", ("--rpm", RPM), {}, 1900)
    yield _measure("learned from 429s alone", ("--rpm", RPM, "--silent"), {}, 3700)
    yield _measure("`tpm` the tighter limit", ("--rpm", 2 * RPM, "--tpm", TPM), {"rpm": 2 * RPM, "tpm": TPM}, 1900)
    yield _measure("two experiments on one quota", ("--rpm", RPM), {"rpm": RPM}, 1900, experiments=2)
