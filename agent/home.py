"""Where Talaria keeps its files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Home:
    config_folder: Path
    data_folder: Path

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> "Home":
        if given := environ.get("TALARIA_HOME"):
            folder = Path(os.path.realpath(os.path.expanduser(given)))
            return cls(folder, folder)
        folders = platformdirs.PlatformDirs("talaria", appauthor=False)
        return cls(folders.user_config_path.resolve(), folders.user_data_path.resolve())

    @property
    def config(self) -> Path:
        return self.config_folder / "config.toml"

    @property
    def credentials(self) -> Path:
        return self.config_folder / "credentials.json"

    @property
    def ledger(self) -> Path:
        return self.data_folder / "ledger.db"

    @property
    def log(self) -> Path:
        return self.data_folder / "logs" / "talaria.log"

    @property
    def checkpoints(self) -> Path:
        return self.data_folder / "checkpoints"

    def output(self, session_id: str) -> Path:
        """The folder for a session's tool output that was too long for the model."""
        return self.data_folder / "output" / session_id
