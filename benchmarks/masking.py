"""How much of real source trees the detector masks, and how fast it is.

Name the folders or files. Without any, it takes Python's standard library, and then hostile text.
With --list, it prints each line in which something is masked.
"""

import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from tools.secrets.detector import SecretDetector

SOURCE = re.compile(
    r".*\.(pyi?|[cm]?js|tsx?|json|ya?ml|toml|cfg|ini|md|rst|txt|sh|[ch]|go|rs|lock|sum)|RECORD"
)
MAX_FILE_BYTES = 2_000_000
HOSTILE = (
    "key",
    "token=",
    'password="',
    "a://b:",
    "sk-",
    "eyJ",
    "Bearer ",
    "-----BEGIN PRIVATE KEY-----",
    "A",
)


def texts_in(root: Path) -> Iterator[tuple[Path, str]]:
    if root.is_file():
        yield root, root.read_text(errors="replace")
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != "site-packages"]
        for path in (Path(folder, name) for name in names if SOURCE.fullmatch(name)):
            if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                yield path, path.read_text(errors="replace")


def measure(roots: list[Path], lists: bool) -> None:
    files = lines = masked_files = masked_lines = chars = 0
    seconds = 0.0
    for path, text in (each for root in roots for each in texts_in(root)):
        began = time.process_time()
        spans = SecretDetector().find(text, remember=True)
        seconds += time.process_time() - began

        by_line = {text.rfind("\n", 0, start) + 1: (start, end) for start, end in spans}
        files += 1
        chars += len(text)
        lines += text.count("\n")
        masked_files += bool(spans)
        masked_lines += len(by_line)
        if lists:
            for line_start, (start, end) in by_line.items():
                print(f"{path}: {text[max(line_start, start - 50) : start]}«{text[start:end][:70]}»")
    print(
        f"masked {masked_lines:,} of {lines:,} lines, in {masked_files:,} of {files:,} files; "
        f"{chars / 1e6 / seconds:.1f} MB/s"
    )


def measure_hostile() -> None:
    for piece in HOSTILE:
        times = []
        for size in (250_000, 1_000_000):
            began = time.process_time()
            SecretDetector().find(piece * (size // len(piece)), remember=True)
            times.append(time.process_time() - began)
        print(f"{piece!r} repeated: {times[0]:.2f} s for 250 kB, {times[1]:.2f} s for 1 MB")


if __name__ == "__main__":
    named = [argument for argument in sys.argv[1:] if argument != "--list"]
    measure([Path(each) for each in named or [sysconfig.get_path("stdlib")]], "--list" in sys.argv)
    if not named:
        measure_hostile()
