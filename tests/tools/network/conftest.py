import os

import pytest

from tests.rig.certificates import authority_and_server
from tests.rig.proxies import company_proxy
from tests.tools.web.sites import (
    Page,
    serve,  # noqa: F401 - a fixture
)
from tools.network.certificates import CERTIFICATE_VARIABLES


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in CERTIFICATE_VARIABLES:
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def company(tmp_path_factory):
    return authority_and_server(tmp_path_factory.mktemp("company"), "far.test", "localhost")


@pytest.fixture
def authority(company):
    return str(company[0])


@pytest.fixture
def tls(company):
    return company[1]


@pytest.fixture
async def proxy():
    async with company_proxy() as proxy:
        yield proxy


@pytest.fixture
def secure_site(serve, tls):  # noqa: F811
    """Only the proxy can find it by the name in `far_url`."""
    site = serve(tls)
    site.pages["/"] = Page("here")
    site.far_url = f"https://far.test:{site.port}"
    return site


@pytest.fixture
def plain_site(serve):  # noqa: F811
    site = serve()
    site.pages["/"] = Page("here")
    site.far_url = f"http://far.test:{site.port}"
    return site
