"""Scenarios for what answers over HTTP: `serve`, a worker's health check and `simulate`."""

import json
import re
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from release.endpoint import URL
from release.experiments import capitals
from release.matching import PROSE, TIMES, masked
from release.reading import printed, succeeded
from support.processes import free_port, wait_until

TOKEN = "a-token-for-these-tests"


def fetch(port, path, headers=None, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=90)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        with connection.getresponse() as response:
            kind, text = response.getheader("content-type", "").partition(";")[0], response.read().decode()
    found = {"status": response.status, "type": kind}
    if kind == "application/json":
        return found | {"json": json.loads(text)}
    return found | ({"text": text} if kind == "text/plain" else {})


def _await_health(process, port):
    def is_healthy():
        assert process.alive, process.stderr
        try:
            return fetch(port, "/healthz")["status"] == 200
        except OSError:
            return False

    wait_until(is_healthy)


def start_serving(project, *arguments, env=None):
    port = free_port()
    process = project.start("serve", "--port", port, *arguments, env=env)
    _await_health(process, port)
    return process, port


def _samples(port, headers=None):
    text = fetch(port, "/metrics", headers)["text"]
    return [(family.type, sample) for family in text_string_to_metric_families(text) for sample in family.samples]


def routes(project):
    """The pages, the API and the metrics, over a release's store."""
    for driven_by_serve in ("queued", "killed"):
        succeeded(project, "cancel", driven_by_serve)
    _, port = start_serving(project)
    pages = "/ /?name=bot /experiments/v2 /experiments/bot?by=region /experiments/budget /experiments/rescored"
    pages += " /experiments/v2/rows?q=peru&metric=right&outcome=failed /experiments/v2/rows/1 /experiments/absent"
    pages += " /compare?base=v1&candidate=v2&metric=right&outcome=regressed /trends?name=bot /fleet /healthz /absent"
    api = "experiments?name=bot&limit=2&offset=1 experiments/v2 experiments/budget experiments/absent"
    api += " experiments/v2/slices?by=region experiments/v2/slices?by=absent experiments/v2/rows?limit=1&offset=1"
    api += " experiments/v2/rows?q=peru&metric=right&outcome=failed experiments/errors/rows?outcome=errored"
    api += " compare?base=v1&candidate=v2 trends?name=bot trends?name=bot&limit=1 fleet"
    found = {path: fetch(port, path) for path in [*pages.split(), *(f"/api/{path}" for path in api.split())]}
    for path in ("/api/experiments?limit=501", "/api/compare"):
        found[path] = fetch(port, path)
        found[path]["json"] = {"detail is given": "detail" in found[path]["json"]}
    found["another host"] = fetch(port, "/api/experiments", {"Host": "other.invalid"})
    for path, methods in fetch(port, "/openapi.json")["json"]["paths"].items():
        if path.startswith("/api/"):
            given = [each for each in methods["get"].get("parameters", []) if each["in"] == "query"]
            found[f"parameters of {re.sub('{.*?}', 'ID', path)}"] = {
                "defaults": {each["name"]: each["schema"].get("default") for each in given},
                "required": sorted(each["name"] for each in given if each["required"]),
            }
    for kind, sample in _samples(port):
        if sample.labels.get("name", "bot") in ("bot", "budget", "errors"):
            # A sample is found by the labels that it had, so that a later release may add others.
            labels = [sample.labels.get(name) for name in ("name", "experiment", "role", "model", "metric", "verdict")]
            found[" ".join([sample.name, *filter(None, labels)])] = [kind, sample.labels, float(sample.value)]
    return masked(found, PROSE)


def fleet(project, endpoint, redis):
    """A worker and `serve`, with a token, while one call is in flight."""
    health_port, bearer = free_port(), {"Authorization": f"Bearer {TOKEN}"}
    release, usual = threading.Event(), endpoint.reply
    endpoint.reply = lambda request: release.wait(150) and usual(request)
    worker = project.start("worker", "--redis", redis.url, "--health-port", health_port, "--concurrency", 7)
    file = capitals(project, "bot", schedule={"cron": "0 2 29 2 *", "timezone": "UTC"}, notify={"url_env": "HOOK"})
    succeeded(project, "run", file, "--detach", "--id", "held", "--limit", 1)
    variables = {"EVALFLEET_TOKEN": TOKEN, "EVALFLEET_REDIS_URL": redis.url, "HOOK": f"{URL}/hook"}
    server, port = start_serving(project, file, env=variables | {"EVALFLEET_PUBLIC_URL": "http://evals.invalid"})
    _await_health(worker, health_port)

    def busy():
        status = printed(project, "status", "--redis", redis.url)["json"]
        is_seen = status["quotas"] and any(each["items"] for each in status["workers"])
        return status if is_seen and endpoint.requests and status["experiments"][0]["limited_by"] else None

    try:
        found = {"status": wait_until(busy), "/api/fleet": fetch(port, "/api/fleet", bearer)["json"]}
        for status in found.values():
            status["workers"] = masked(status["workers"], {"id", "items"})
            status["quotas"] = {quota["name"]: quota for quota in status["quotas"]}
        wait_until(lambda: any(sample.name == "evalfleet_schedule_failing" for _, sample in _samples(port, bearer)))
        for kind, sample in _samples(port, bearer):
            found[sample.name] = [kind, dict.fromkeys(sample.labels, True)]
    finally:
        release.set()
    [hook] = wait_until(lambda: [request for request in endpoint.requests if request.path.endswith("/hook")])
    found["webhook"] = masked(hook.body, {"text"})
    found["webhook's link"] = "http://evals.invalid/experiments/held" in hook.body["text"]
    found["summary"] = fetch(port, "/api/experiments/held", bearer)
    for path in ("/", "/api/experiments", "/metrics", "/healthz"):
        found[f"{path} with no token"] = fetch(port, path)["status"]
        found[f"{path} with the token"] = fetch(port, path, bearer)["status"]
    found["signing in"] = fetch(port, "/", body=f"token={TOKEN}")["status"]
    found["worker's health"] = [fetch(health_port, "/healthz"), fetch(health_port, "/absent")["status"]]
    for process in (server, worker):
        process.popen.terminate()
    found["exit codes after SIGTERM"] = [server.wait(), worker.wait()]
    return masked(found, PROSE | TIMES | {"calls_per_minute", "in_flight"})


def simulator(project, endpoint):
    process = project.start("simulate", "--port", 0, "--latency", 0)
    url = urlsplit(wait_until(lambda: process.stdout.endswith("\n") and process.stdout).strip())
    body = json.dumps({"model": "any", "messages": [{"role": "user", "content": "Hello."}]})
    reply = fetch(url.port, "/v1/chat/completions", {"Content-Type": "application/json"}, body)
    return {
        "address": [url.scheme, url.hostname, url.path],
        "reply": [reply["status"], reply["json"]["model"]],
        "stats": masked(stats := fetch(url.port, "/stats")["json"], set(stats)),
        "outage": fetch(url.port, "/outage?seconds=1", body="")["status"],
    }
