import pathlib
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

found = pathlib.Path("settings.ini").read_bytes()
assert found == (
    b"\xef\xbb\xbf; Written by the Windows installer\r\n"
    b"[client]\r\n"
    b"timeout = 30\r\n"
    b"name = Zo\xc3\xab\r\n"
    b"\r\n"
    b"[server]\r\n"
    b"timeout = 90\r\n"
    b"port = 8080\r\n"
    b"workers = 4\r\n"
    b"\r\n"
    b"[log]\r\n"
    b"level = info"
), found
print("all checks passed")
