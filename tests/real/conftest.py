"""These tests need real components. .ci/run and .ci/full install them, and say where they are."""

import os
import shutil
from pathlib import Path

import pytest

from talaria.cli.demo import SAMPLE
from tests.rig.machine import require


@pytest.fixture
def component():
    def find(relative_path):
        folder = os.environ.get("TALARIA_TEST_COMPONENTS")
        require(
            folder and Path(folder, relative_path).exists(), f"{relative_path} in TALARIA_TEST_COMPONENTS"
        )
        return Path(folder, relative_path)

    return find


@pytest.fixture
def sample(project):
    shutil.copytree(SAMPLE / "project", project, dirs_exist_ok=True)
    return project
