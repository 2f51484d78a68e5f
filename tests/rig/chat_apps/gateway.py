"""The real `talaria gateway` process."""

import subprocess
import threading
from pathlib import Path

from tests.rig.editor import PATIENCE_S, TALARIA
from tests.rig.machine import eventually


class Gateway:
    """`config` holds the [gateway.NAME] tables, and becomes the home's config.toml. Tokens go in `env`.

    `with Gateway(...) as gateway:` starts it, and stops it in the end. Everything here blocks, so a test
    whose servers share its event loop calls it through `asyncio.to_thread`.
    """

    def __init__(self, env, config=None):
        self.env, self.home = env, Path(env["TALARIA_HOME"])
        self.process, self.lines = None, []
        if config is not None:
            (self.home / "config.toml").write_text(f"find_local_servers = false\n{config}", encoding="utf-8")

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Returns once the adapters are made. They may not have connected yet."""
        self.lines = []  # of its standard error
        self.process = subprocess.Popen(
            [*TALARIA, "gateway"],
            env=self.env,
            cwd=self.home.parent,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            self.said("The gateway is ready")
        except BaseException:
            self.kill()
            raise
        return self

    def said(self, text):
        """The first line with `text` in it, once there is one."""

        def found():
            is_running = self._reader.is_alive()
            line = next((line for line in self.lines if text in line), None)
            assert line or is_running, f"the gateway ended: {''.join(self.lines)}"
            return line

        return eventually(found)

    def cli(self, *arguments, stdin=""):
        """Runs `talaria gateway ARGUMENTS`."""
        return self.talaria("gateway", *arguments, stdin=stdin)

    def talaria(self, *arguments, stdin=""):
        command = [*TALARIA, *map(str, arguments)]
        return subprocess.run(
            command, env=self.env, input=stdin, capture_output=True, encoding="utf-8", timeout=PATIENCE_S
        )

    def pairing_code(self):
        return self.cli("pair").stdout.strip()

    def stop(self):
        """Returns its exit code."""
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()

    def wait(self):
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            self._reader.join(PATIENCE_S)

    def _read(self):
        with self.process.stderr as stream:
            for line in stream:
                self.lines.append(line)
