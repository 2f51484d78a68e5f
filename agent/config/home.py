"""Where Talaria keeps its files."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from agent.base.errors import BadRequestError

DEFAULT_PROFILE = "default"


@dataclass(frozen=True)
class Home:
    config_folder: Path
    data_folder: Path
    profile: str = ""  # empty for the usual one

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> "Home":
        if given := environ.get("TALARIA_HOME"):
            config = data = Path(os.path.realpath(os.path.expanduser(given)))
        else:
            folders = platformdirs.PlatformDirs("talaria", appauthor=False)
            config, data = folders.user_config_path.resolve(), folders.user_data_path.resolve()
        if (name := environ.get("TALARIA_PROFILE", "").strip().lower()) in ("", DEFAULT_PROFILE):
            return cls(config, data)
        if not re.fullmatch(r"\w[\w-]{0,39}", name):
            raise BadRequestError(f"A profile's name is up to 40 letters, digits, _ and -, unlike {name!a}.")
        return cls(config / "profiles" / name, data / "profiles" / name, name)

    @property
    def roots(self) -> tuple[Path, Path]:
        """The folders for settings and for data that hold those of every profile."""
        config, data = self.config_folder, self.data_folder
        return (config.parent.parent, data.parent.parent) if self.profile else (config, data)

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
    def mask_key(self) -> Path:
        return self.data_folder / "mask.key"

    @property
    def resident(self) -> Path:
        """Where a running `talaria serve` says how it is reached."""
        return self.data_folder / "resident.json"

    @property
    def checkpoints(self) -> Path:
        return self.data_folder / "checkpoints"

    def output(self, session_id: str) -> Path:
        """The folder for a session's tool output that was too long for the model."""
        return self.data_folder / "output" / session_id
