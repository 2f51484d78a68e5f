"""The examples in the page on extending Talaria work as they are written."""

import re

import pytest

from agent.host.feature_list import FeatureFactory
from tests.rig.paths import ROOT


@pytest.fixture
def with_example_feature(monkeypatch):
    page = (ROOT / "docs" / "internals" / "extending.md").read_text(encoding="utf-8")
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)

    usual_features = FeatureFactory.features_for

    def features_for(factory, session):
        return [*usual_features(factory, session), names["CountingFeature"](session)]

    monkeypatch.setattr(FeatureFactory, "features_for", features_for)


async def test_the_example_feature_gives_a_tool_and_a_command(with_example_feature, start, project):
    (project / "a.txt").write_text("one\ntwo\nthree\n")
    agent = await start()

    assert "3 lines" in await agent.use("count_lines", path="a.txt")
    assert await agent.command("/where") == str(project)
