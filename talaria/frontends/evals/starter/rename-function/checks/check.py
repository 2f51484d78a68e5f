import re
import subprocess
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

import shapes

assert shapes.rectangle_area(2, 3) == 6
assert not hasattr(shapes, "calc")
with open("room.py") as file:
    code = re.sub("#.*", "", file.read())
assert "rectangle_area" in code
assert not re.search(r"\bcalc\b", code)
assert (
    subprocess.check_output([sys.executable, "room.py"], text=True)
    == "The floor is 20 square metres\n"
)
print("all checks passed")
