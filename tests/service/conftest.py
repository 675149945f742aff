import pytest

from shield_server.service.process import serve_command, server_process
from tests.bundles import blank_bundle
from tests.service.helpers import scripted_server
from tests.service.scripted import ACTIONS, OBSERVATIONS


@pytest.fixture(scope="session")
def scripted():
    with scripted_server() as server:
        yield server


@pytest.fixture(scope="session")
def permissive_bundle(tmp_path_factory):
    """It approves every valid request, so a bad one that slipped through would be approved too."""
    return blank_bundle(tmp_path_factory.mktemp("permissive"), OBSERVATIONS, ACTIONS, safe=True)


@pytest.fixture(scope="session")
def permissive(permissive_bundle):
    with server_process(serve_command(permissive_bundle)) as server:
        yield server
