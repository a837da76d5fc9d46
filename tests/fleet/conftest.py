import pytest


@pytest.fixture(params=["embedded", "fleet"])
def mode(request, project):
    """Runs the test in one process and on a fleet. It is the flags that choose the mode."""
    if request.param == "embedded":
        return []
    redis = request.getfixturevalue("redis_server")
    project.workers(redis)
    return ["--redis", redis.url]
