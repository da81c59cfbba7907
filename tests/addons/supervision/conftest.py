import pytest

from tests.support.servers import simulated_engine


@pytest.fixture(scope="package")
def engine(tmp_path_factory):
    flags = ["--speed", 1000, "--max-model-len", 10**7, "--kv-tokens", 10**7]
    with simulated_engine(tmp_path_factory.mktemp("engine"), *flags) as url:
        yield url
