import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from evalfleet.runs.control import Control
from evalfleet.runs.leases import try_lease
from evalfleet.runs.runner import Runner
from evalfleet_shared.records.stops import Stop, StopReason
from evalfleet_worker.health import probe
from support.processes import free_port, wait_until

MANIFESTS = Path(__file__).parents[2] / "deploy" / "kubernetes"


def manifest(name):
    return next(yaml.safe_load_all((MANIFESTS / name).read_text()))["spec"]


TRIGGER = manifest("keda.yaml")["triggers"][0]["metadata"]
POD = manifest("worker.yaml")["template"]["spec"]
ARGUMENTS = POD["containers"][0]["args"]
FLAGS = dict(zip(ARGUMENTS[1::2], ARGUMENTS[2::2], strict=True))


def test_the_scaler_and_the_grace_period_agree_with_the_workers_flags():
    assert TRIGGER["listLength"] == FLAGS["--concurrency"]
    assert POD["terminationGracePeriodSeconds"] >= float(FLAGS["--grace"]) + 10


def test_serve_is_taken_out_of_service_but_not_restarted_while_the_store_is_away():
    [container] = manifest("serve.yaml")["template"]["spec"]["containers"]
    paths = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert paths == ["/livez", "/livez", "/healthz"]


@pytest.mark.chaos
def test_the_key_that_keda_reads_follows_unfinished_work_up_to_the_quota(project, provider, redis_server):
    slow = threading.Event()
    provider.reply = lambda request: (request.text not in ("q0", "q1", "q2") or slow.wait(60)) and "a"
    for name, count, rpm in (("fast", 40, 600_000), ("capped", 500, 150)):
        models = {name: {"model": name, "rpm": rpm}}
        rows = [{"query": f"q{n}"} for n in range(count)]
        project.run(rows, "--detach", name=name, models=models, target={"model": name})
    with project.store() as db, redis_server.client() as redis, ThreadPoolExecutor() as pool:

        def start(name):
            return pool.submit(Runner(db, redis_server.url).drive, try_lease(db, project.stored(name)), controls[name])

        def reads(length):
            return wait_until(lambda: redis.llen(TRIGGER["listName"]) == length, timeout=30)

        controls, port = {"fast": Control(), "capped": Control()}, free_port()
        try:
            fast = start("fast")
            assert reads(40)  # with no worker: this is what scales from zero
            capped = start("capped")
            assert reads(45)  # of its 500 items, two seconds' worth of its quota
            controls["capped"].stop(Stop(StopReason.INTERRUPTED))
            assert capped.result().status == "paused"
            assert reads(40)
            project.start(*ARGUMENTS, "--health-port", port, "--redis", redis_server.url)
            assert reads(3)  # in flight, while Celery's queue is empty
            assert (redis.keys("evalfleet:tasks*"), probe(port)) == ([], None)
            slow.set()
            assert fast.result().status == "completed"
            assert redis.llen(TRIGGER["listName"]) == 0
        finally:
            slow.set()
            for control in controls.values():
                control.stop(Stop(StopReason.CANCELLED), grace=0)
