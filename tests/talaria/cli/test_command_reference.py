import runpy
from pathlib import Path

import pytest
import typer

SCRIPT = Path(__file__).parents[3] / "scripts" / "command_reference.py"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


def test_the_command_reference_is_up_to_date(script):
    page = script["PAGE"].read_text(encoding="utf-8")
    assert page == script["render_page"](), "Run `python3 dev.py docs`."


def test_an_option_without_a_help_text_is_refused(script):
    cli = typer.Typer(help="It has a help text.")

    @cli.command()
    def greet(forgotten: int = 1):
        """So has this."""

    with pytest.raises(script["UndocumentedError"], match="talaria greet --forgotten"):
        script["render_page"](cli)
