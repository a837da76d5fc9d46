"""Workers on a real Redis, as they come and go."""

import os
import signal
import subprocess
import threading

import pytest

from evalfleet_shared.fleet import keys
from support.processes import free_port, require, wait_until


def questions(count):
    return [{"query": f"question {n}"} for n in range(count)]


def test_a_run_waits_for_workers_which_join_and_leave_and_redis_is_clean_afterwards(project, provider, start_redis):
    os.environ["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{free_port()}"  # the user's own, which is not for us
    leaving, redis = threading.Event(), start_redis(password="open-sesame")
    provider.reply = lambda request: (int(request.text.split()[1]) < 10 or leaving.wait()) and "fine"
    run = project.start("run", project.experiment(questions(60), target={"model": "writer"}), "--redis", redis.url)
    run.wait_for_text("No worker is alive")
    [first] = project.workers(redis, "--concurrency", 5)
    wait_until(lambda: len(provider.requests) >= 15)
    wait_until(lambda: "More workers would help" in project.cli("status", "--redis", redis.url).stdout)
    assert project.cli("status", "--redis", redis.url, "--json").json["workers"][0]["slots"] == 5
    assert "already being run" in project.cli("resume", "trial", "--redis", redis.url).stderr
    first.signal(signal.SIGTERM)
    first.wait_for_text('"stopping"')
    leaving.set()
    assert first.wait() == 0
    [second] = project.workers(redis)
    assert run.wait() == 0
    assert len(provider.requests) == len({request.text for request in provider.requests}) == 60
    with redis.client() as client:
        left = {key for key in client.scan_iter() if not key.startswith(("_kombu", keys.QUOTA_PREFIX))}
    assert left == {keys.WORKERS}
    assert "open-sesame" not in run.stderr + first.stderr + second.stderr


def test_a_small_experiment_overtakes_a_large_one_which_is_then_cancelled(project, simulate, redis_server):
    provider, fleet = simulate("--rpm", 60_000), ["--redis", redis_server.url]
    project.workers(redis_server, "--concurrency", 4)
    throttled = {"models": {"slow": {"model": "slow", "rpm": 120}}, "target": {"model": "slow"}}
    large = project.start("run", project.experiment(questions(5000), name="large", **throttled), "--json", *fleet)
    wait_until(lambda: project.done("large"))
    assert project.run(questions(30), *fleet, target={"model": "quick"}).code == 0
    assert project.cli("cancel", "large").code == 0
    assert (large.wait(), large.json["status"]) == (3, "cancelled")
    assert large.json["items"]["done"] + 30 == provider.stats["served"]


@pytest.mark.parametrize(
    ("url", "cause"), [("redis://:hunter2@127.0.0.1:{}", "Cannot use Redis"), ("127.0.0.1:{}", "malformed")]
)
def test_an_unusable_redis_is_refused_before_anything_is_stored(project, url, cause):
    outcome = project.run([{"said": "yes"}], "--redis", url.format(free_port()))
    assert outcome.code == 2
    assert cause in outcome.stderr
    assert "hunter2" not in outcome.stderr
    assert project.stored() is None


def test_rediss_works_only_with_a_certificate_that_checks_out(project, start_redis):
    key, certificate, port = project.folder / "key.pem", project.folder / "cert.pem", free_port()
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    request += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [require("openssl", "apt install openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True
    )
    redis = start_redis(
        "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    )
    untrusted = project.run([{"said": "yes"}], "--redis", f"rediss://127.0.0.1:{port}/0")
    assert (untrusted.code, "CERTIFICATE_VERIFY_FAILED" in untrusted.stderr) == (2, True)
    redis.url = f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}"
    project.workers(redis)
    assert project.run([{"said": "yes"}], "--redis", redis.url).code == 0
