"""More workers, more calls in flight and more items."""

from redis import Redis

from benchmarks.rig import CALLS_AN_ITEM, Rig


def workers():
    for count, slots, latency, rounds in ((1, 25, 2, 8), (2, 25, 2, 8), (4, 25, 2, 8), (8, 25, 2, 8), (1, 1000, 5, 6)):
        with Rig() as rig:
            rig.provider("--latency", latency, "--jitter", 0.2)
            rig.redis()
            started, items = rig.workers(count, slots), count * slots * rounds
            [rate] = rig.steady(rig.evalfleet("run", rig.experiment(items)), items)
            yield {
                "workers": f"{count} of {slots:,} slots",
                "call": f"{latency} s",
                "items/s": f"{rate:.1f}",
                "of the ideal": f"{rate * latency * CALLS_AN_ITEM / count / slots:.0%}",
                "a worker's peak MB": f"{max(worker.kill().megabytes for worker in started):.0f}",
            }


def memory():
    """`run` is killed at half of the items, and `resume` does the rest."""
    for items in (10_000, 100_000):
        with Rig() as rig:
            rig.provider()
            rig.redis()
            [worker] = rig.workers(1)
            run = rig.evalfleet("run", rig.experiment(items))
            rig.until_served(items)
            run.kill()
            resume = rig.evalfleet("resume", "bench").wait()
            export = rig.evalfleet("export", "bench").wait()
            peaks = {"run": run, "resume": resume, "export": export, "worker": worker.kill()}
            with Redis.from_url(rig.env["EVALFLEET_REDIS_URL"]) as client:
                of_redis = {"Redis, MB": f"{client.info()['used_memory_peak'] / 1e6:.1f}"}
            times = {"run and resume, s": f"{run.seconds + resume.seconds:.0f}", "export, s": f"{export.seconds:.1f}"}
            yield {
                "items": f"{items:,}",
                **times,
                **{f"{name}, MB": f"{p.megabytes:.0f}" for name, p in peaks.items()},
                **of_redis,
            }


def million():
    with Rig() as rig:
        keys = {"target": {"column": "said"}, "evaluators": ["exact_match"]}
        run = rig.evalfleet("run", rig.experiment(1_000_000, extra_columns={"said": "42"}, **keys)).wait()
        for name, process in (("run", run), ("show", rig.evalfleet("show", "bench").wait())):
            yield {
                "a million recorded answers": f"`{name}`",
                "seconds": f"{process.seconds:.1f}",
                "peak MB": f"{process.megabytes:.0f}",
            }
