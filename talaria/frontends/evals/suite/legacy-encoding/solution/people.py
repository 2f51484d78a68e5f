import csv
import io
from pathlib import Path


def decode(data):
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252")


def load(path):
    text = decode(Path(path).read_bytes())
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=";"))


if __name__ == "__main__":
    for path in sorted(Path("exports").iterdir()):
        print(path, load(path))
