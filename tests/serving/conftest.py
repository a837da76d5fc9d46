import os

import pytest

from support.provider import Provider


@pytest.fixture
def hook():
    """A webhook, whose URL is in the variable HOOK."""
    with Provider() as server:
        server.reply = lambda _: {}
        os.environ["HOOK"] = f"{server.url}/T0-secret-path"
        yield server
        server.shutdown()
