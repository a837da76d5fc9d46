"""Images reach workers that lack the dataset, through a Redis that holds only a few at a time."""

import shutil
import threading

import pytest

from evalfleet.runs import image_feed
from support.pictures import data_url, images_in, png, sent_images
from support.processes import wait_until
from support.provider import failure, simulated

KEYS = {"target": {"model": "w", "images": "photo"}, "evaluators": ["relevance"], "judge": "j"}


def dataset(project, count, side=8):
    for n in range(count):
        project.write(f"pets/{n}.png", png(n, side))
    return [{"query": f"Name {n}", "photo": f"pets/{n}.png"} for n in range(count)]


def test_a_run_is_resumed_after_its_files_are_gone(project, provider, mode):
    provider.reply = lambda request: failure(401, "The key is wrong.")
    assert project.run(dataset(project, 3), *mode, **KEYS).json["status"] == "paused"
    shutil.rmtree(project.folder / "pets")
    provider.reply, provider.requests = simulated, []
    assert project.cli("resume", "trial", "--json", *mode).json["items"] == {"total": 3, "done": 3, "errored": 0}
    assert sent_images(provider.requests) == sorted([data_url(png(n))] for n in (0, 1, 2) * 2)


def test_more_images_than_redis_can_hold_arrive_though_it_is_emptied(project, provider, start_redis):
    redis, seen, emptied = start_redis("--maxmemory", "6mb"), {}, threading.Event()
    client = redis.client()

    def reply(request):
        seen[request.body["messages"][0]["content"][0]["text"]] = images_in(request.body["messages"])
        if len(seen) >= 5 and not emptied.is_set():
            emptied.set()
            client.flushall()
        return "A pet."

    provider.reply = reply
    project.workers(redis)
    outcome = project.run(dataset(project, 24, 400), "--redis", redis.url, **KEYS | {"evaluators": ["has_image"]})
    assert outcome.json["items"] == {"total": 24, "done": 24, "errored": 0}
    assert seen == {f"Name {n}": [data_url(png(n, 400))] for n in range(24)}
    assert client.keys("*:images") == []


@pytest.mark.chaos
def test_a_worker_dies_with_more_images_than_redis_can_hold(project, provider, start_redis):
    redis, has_died = start_redis("--maxmemory", "8mb"), threading.Event()
    provider.reply = lambda request: "A pet." if has_died.wait(90) else None
    (worker,) = project.workers(redis)
    file = project.experiment(dataset(project, 20, 400), **KEYS | {"evaluators": ["has_image"]})
    driver = project.start("run", file, "--json", "--redis", redis.url)
    wait_until(lambda: len(provider.requests) == 20)
    worker.kill()
    has_died.set()
    project.workers(redis)
    assert driver.wait() == 0 and driver.json["items"] == {"total": 20, "done": 20, "errored": 0}
    assert sent_images(provider.requests[20:]) == sorted([data_url(png(n, 400))] for n in range(20))
    assert redis.client().keys("*:images") == []


def test_the_images_in_flight_are_limited(project, provider, monkeypatch):
    monkeypatch.setattr(image_feed, "MAX_BYTES_PER_WORKER", 3 * len(png(0)))
    counts, put = [], image_feed.ImageFeed.put

    def counting(feed, tasks):
        counts.append(len(feed._outstanding))  # calls at the provider overlap only by chance
        put(feed, tasks)

    monkeypatch.setattr(image_feed.ImageFeed, "put", counting)
    assert project.run(dataset(project, 9), **KEYS | {"evaluators": ["has_image"]}).json["items"]["done"] == 9
    assert max(counts) <= 3
