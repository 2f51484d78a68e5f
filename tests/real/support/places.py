"""A private Docker engine, a private sshd and a small image, for the tests of the backends."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.rig.machine import eventually, require, require_program

IMAGE = "talaria-test:1"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def make_image(root):
    for name in ("bin", "tmp", "etc", "proc", "sys", "dev", "var/tmp", "root"):
        (root / name).mkdir(parents=True)
    for name in ("passwd", "group", "hosts", "resolv.conf"):
        (root / "etc" / name).touch()
    busybox = shutil.copy(require_program("busybox"), root / "bin")
    for name in set(subprocess.check_output([busybox, "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")
    return root


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def docker_engine(image):
    """Yields its address."""
    import docker

    program = require(os.geteuid() == 0 and shutil.which("dockerd", path=SYSTEM_PATH), "dockerd, and root")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder, address = Path(name), f"unix://{name}/docker.sock"
        (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{name}/key.json"}))
        command = [
            program,
            "--config-file",
            folder / "daemon.json",
            "-H",
            address,
            "--pidfile",
            folder / "pid",
        ]
        command += ["--data-root", folder / "data", "--exec-root", folder / "exec", "--log-level=error"]
        command += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        with running(*command, env={"PATH": SYSTEM_PATH}) as engine:
            eventually(lambda: (folder / "docker.sock").exists() or engine.poll() is not None)
            with docker.APIClient(address) as api:
                archive = shutil.make_archive(folder / "image", "tar", image)
                api.import_image_from_file(archive, *IMAGE.split(":"))
            yield address


@contextmanager
def ssh_server(folder):
    """Yields the options with which ssh reaches it as `there`."""
    program = require(shutil.which("sshd", path=SYSTEM_PATH), "sshd")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "home").mkdir()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile {folder}/pid\nPasswordAuthentication no\nUsePAM no\nStrictModes no\n"
        f"SetEnv HOME={folder}/home\n"
    )
    (folder / "config").write_text(
        f"Host there\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
        f"IdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile {folder}/known_hosts\n"
    )
    with running(program, "-D", "-f", folder / "sshd_config", "-E", folder / "log"):
        eventually((folder / "pid").exists)
        yield ["-F", str(folder / "config")]
