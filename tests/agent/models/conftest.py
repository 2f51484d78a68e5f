import pytest


@pytest.fixture
def using(start, configure, env, model):
    """A session with a built-in provider, which is at the scripted server's address."""

    async def using(name, settings="", **options):
        provider = name.partition("/")[0]
        env[f"{provider.upper()}_API_KEY"] = "key"
        configure(f'providers.{provider}.base_url = "{model.url}"\n{settings}')
        return await start(model=name, **options)

    return using


@pytest.fixture
def gemini(start, configure, env, model):
    """A session that speaks the Gemini API to the scripted server."""

    async def gemini(name="gemini-pro-latest", **options):
        env.update(GEMINI_API_KEY="key", GEMINI_API_BASE=f"{model.url}beta")
        configure()
        return await start(model=f"gemini/{name}", **options)

    return gemini
