import os

import pytest

from release import endpoint as scripted
from support.provider import Provider


@pytest.fixture(scope="session")
def _proxy_server():
    """One for the whole process, because evalfleet looks a host's proxy up only once."""
    with Provider() as server:
        yield server
        server.shutdown()


@pytest.fixture
def endpoint(_proxy_server, _own_environment):
    """The scripted provider, as the default endpoint of every model. It keeps the requests of this test."""
    _proxy_server.requests, _proxy_server.reply = [], scripted.reply
    os.environ.update(scripted.environment(_proxy_server))
    return _proxy_server
