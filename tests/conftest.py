import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.hubs import Hub
from tests.support.records import check_files

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No test sees the user's settings, secret or credentials, and all that tests wrote is checked."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("TRACETAP_", "OTEL_", "AWS_", "KUBECONFIG")):
                patch.delenv(name)
        patch.setenv("TRACETAP_SECRET", "the tests' own secret")
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
    check_files(tmp_path_factory.getbasetemp())  # What fixtures wider than one test wrote.


@pytest.fixture(autouse=True)
def _records_conform(request, tmp_path):
    """Check every record that the test left in its folder against the schema."""
    yield
    if not request.node.get_closest_marker("bad_records"):
        check_files(tmp_path)
    if not request.node.stash.get(_FAILED, False) or request.node.get_closest_marker("bad_records"):
        shutil.rmtree(tmp_path, ignore_errors=True)


_FAILED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Note a failure, so that the test's folder is kept for a look."""
    report = yield
    if report.failed:
        item.stash[_FAILED] = True
    return report


@pytest.fixture
def hub(tmp_path):
    return Hub(tmp_path)
