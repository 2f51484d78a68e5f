import pytest

from tests.talaria.frontends.serve.webhooks.sending import SECRET, Site


@pytest.fixture
async def site(host, env, home, project):
    """Serves one webhook, `hook`, in this process."""
    sites = []

    async def start(kind="hmac", settings="", secret=SECRET):
        env["TALARIA_WEBHOOK_SECRET_HOOK"] = secret
        sites.append(Site(host, home, project))
        sites[-1].configure(settings, kind)
        await sites[-1].open()
        return sites[-1]

    yield start
    for each in sites:
        await each.client.aclose()
