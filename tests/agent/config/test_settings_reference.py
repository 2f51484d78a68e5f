import runpy
from pathlib import Path

import pytest
from pydantic import BaseModel

SCRIPT = Path(__file__).parents[3] / "scripts" / "settings_reference.py"


class PartlyDescribed(BaseModel):
    described: int = 1
    """It has a description."""

    forgotten: int = 2


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_the_settings_reference_is_up_to_date(script):
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["render_page"](), "Run `python3 dev.py docs`."


def test_a_setting_without_a_description_is_refused(script):
    with pytest.raises(script["UndocumentedError"], match=r"PartlyDescribed\.forgotten"):
        script["render_page"](PartlyDescribed)
