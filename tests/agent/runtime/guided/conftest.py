from functools import partial

import pytest


@pytest.fixture
def small(ollama, project):
    """Starts a session on a small model, in a project with one source file."""
    (project / "app.py").write_text("def half(n):\n    whole = n\n    return whole / 3\n")
    return partial(ollama, billions=3)
