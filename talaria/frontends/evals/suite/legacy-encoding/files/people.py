import csv
import io
from pathlib import Path


def load(path):
    text = Path(path).read_bytes().decode("utf-8")
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=";"))


if __name__ == "__main__":
    for path in sorted(Path("exports").iterdir()):
        print(path, load(path))
