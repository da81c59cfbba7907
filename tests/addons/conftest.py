"""One engine and one sidecar for all tests that leave both as they found them."""

import pytest

from tests.support.servers import sidecar
from tests.support.wire_engine import Client, wire_engine


@pytest.fixture(scope="session")
def engine():
    with wire_engine() as running_engine:
        yield running_engine


@pytest.fixture(scope="session")
def proxy(engine, tmp_path_factory):
    """Declared as vLLM, so that it asks for usage."""
    with sidecar(tmp_path_factory.mktemp("proxy"), engine.url, "--engine", "vllm") as running_proxy:
        yield running_proxy
        assert running_proxy.metric("tracetap_bugs_total") == 0
        assert "bug" not in running_proxy.log.read_text().lower()
        assert "event loop" not in running_proxy.log.read_text()


@pytest.fixture
def client(proxy):
    with Client(proxy.url) as connection:
        yield connection
