import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from people import load

assert (
    pathlib.Path("exports/old.csv").read_bytes()
    == b"name;city\r\nRen\xe9e;Besan\xe7on\r\nJ\xfcrgen O\x92Neil;K\xf6ln\r\n"
)
for encoding in ("utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "cp1252"):
    mark = "\ufeff" if "16" in encoding else ""
    pathlib.Path("in.csv").write_bytes(
        f"{mark}name;city\r\nO’Neil €;Köln\r\n".encode(encoding)
    )
    assert load("in.csv") == [{"name": "O’Neil €", "city": "Köln"}], encoding
print("all checks passed")
