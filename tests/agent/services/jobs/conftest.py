import pytest

from tests.rig.jobs import Office


@pytest.fixture
def office(host, project, configure):
    configure("verify_nudge = false\nlimits.model_retries = 0\njobs.tries = 3\njobs.backoff_s = 100\n")
    return Office(host, project)
