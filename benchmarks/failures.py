"""What is lost, and what is paid for twice, when everything dies."""

import json
import random
import time

from benchmarks.rig import CALLS_AN_ITEM, Rig

ITEMS = 5000


def _scores(rig, name):
    rows = map(json.loads, rig.evalfleet("export", name).wait().stdout.splitlines())
    return [(row["example_id"], {key: metric["value"] for key, metric in row["metrics"].items()}) for row in rows]


def run_in_a_storm(rig, file):
    """Kills a worker every 5 s, Redis twice and the driver once. Returns the summary, and the workers killed."""
    redis, workers, dice = rig.redis(), rig.workers(3, slots=25), random.Random(0)
    run, kills, killed_at = rig.evalfleet("run", file, "--id", "storm", "--json"), 0, time.monotonic()
    blows = [(0.25, "redis"), (0.5, "driver"), (0.75, "redis")]
    while run.running():
        time.sleep(0.1)
        if time.monotonic() - killed_at > 5:
            workers.pop(dice.randrange(3)).kill().wait(expected=-9)  # so none had exited by itself
            workers.append(rig.evalfleet("worker", "--concurrency", 25))
            kills, killed_at = kills + 1, time.monotonic()
        if blows and rig.stats()["served"] > blows[0][0] * ITEMS * CALLS_AN_ITEM:
            if blows.pop(0)[1] == "redis":
                workers[-1].wait_for('"ready"')
                redis.kill()
                redis = rig.redis()
            else:
                run.kill()
                run = rig.evalfleet("resume", "storm", "--json")
    return json.loads(run.wait().stdout), kills


def storm():
    with Rig() as rig:
        rig.provider()
        file = rig.experiment(ITEMS)
        rig.evalfleet("run", file, "--id", "calm").wait()
        rig.provider("--faults", 0.1, "--latency", 0.2, "--jitter", 0.5)
        summary, kills = run_in_a_storm(rig, file)
        same = "equal" if _scores(rig, "storm") == _scores(rig, "calm") else "DIFFER FROM"
        result = (
            f"{summary['items']['done']:,} stored, {summary['items']['errored']} errored; scores {same} a calm run's"
        )
        case = f"{ITEMS:,} items, 10% faults; {kills} workers, Redis (twice) and the driver killed"
        return {
            "case": case,
            "result": f"{result}; {rig.stats()['repeated']} of {ITEMS * CALLS_AN_ITEM:,} calls repeated",
        }


def outage():
    with Rig() as rig:
        rig.provider("--latency", 0.2, "--rpm", 3000)
        rig.redis()
        rig.workers(3)
        run = rig.evalfleet("run", rig.experiment(1000), "--json")
        rig.until_served(400)
        rig.outage(60)
        items = json.loads(run.wait().stdout)["items"]
        result = (
            f"{items['done']:,} stored, {items['errored']} errored; {rig.stats()['faults']} calls sent into the outage"
        )
        return {"case": "the provider down for 60 s", "result": result}


def budget():
    def billed():
        stats = rig.stats()
        return (stats["input_tokens"] + 4 * stats["output_tokens"]) / 1e6

    price = {"price": {"input": 1, "output": 4}, "params": {"max_tokens": 100}}
    keys = {"models": {name: {"model": name, **price} for name in ("writer", "grader")}}
    with Rig() as rig:
        rig.provider()
        rig.evalfleet("run", rig.experiment(2000, **keys)).wait()
        cap = billed() / 2
        rig.provider("--latency", 0.2, "--rpm", 3000)
        redis = rig.redis()
        rig.workers(3)
        run = rig.evalfleet("run", rig.experiment(2000, budget=cap, **keys))
        rig.until_served(600)
        redis.kill()
        rig.redis()
        run.wait(expected=3)
        return {
            "case": "a budget of half the cost; Redis emptied",
            "result": f"paused with {billed() / cap:.1%} of it billed",
        }


def failures():
    for case in (storm, outage, budget):
        yield case()
