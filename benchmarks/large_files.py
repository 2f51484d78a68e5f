"""Peak memory of `search` and `read_file` on large files. Give sizes in MB, or get 200 and 2,000."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from tests.stress.trial import HEADING, Trial, conclude, row

MAX_MIB, MAX_SECONDS = 150, 120
ROW = b"1234567,2024-01-01,some name,some street 12,some town,12345,99.95,a remark of a usual length here..."
SHAPES = {"rows": ROW[:99] + b"\n", "one line": ROW[:99] + b","}


def write_table(trial: Trial, shape: str, megabytes: int) -> None:
    with (trial.project / "big.csv").open("wb") as file:
        file.writelines([SHAPES[shape] * 10_000] * megabytes)
        file.write(b"\nneedle\n")
    trial.editor.open(trial.project)


def search(trial: Trial, shape: str, megabytes: int) -> None:
    write_table(trial, shape, megabytes)
    for path in (".", "big.csv"):
        told = trial.use("search", pattern="needle", path=path)
        assert told.endswith(":needle"), told


def read(trial: Trial, shape: str, megabytes: int) -> None:
    write_table(trial, shape, megabytes)
    told = trial.use("read_file", path="big.csv", offset=megabytes * 10_000 + 2 if shape == "rows" else 2)
    assert told.endswith("needle"), told


def measure(name: str, case: Callable[..., None], sizes: list[int]) -> list[bool]:
    return [
        row(f"{name}: {size:,} MB, {shape}", partial(case, shape=shape, megabytes=size), MAX_MIB, MAX_SECONDS)
        for size in sizes
        for shape in SHAPES
    ]


if __name__ == "__main__":
    sizes = [int(size) for size in sys.argv[1:]] or [200, 2_000]
    print(HEADING, flush=True)
    held = measure("read_file", read, sizes)
    if shutil.which("rg"):
        held += measure("ripgrep", search, sizes)
    with tempfile.TemporaryDirectory() as empty:
        os.environ["PATH"] = empty
        held += measure("own search", search, sizes)
    conclude(held)
