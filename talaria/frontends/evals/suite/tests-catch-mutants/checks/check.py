import pathlib
import shutil
import subprocess
import sys
import tempfile

sys.path.append(".")  # last, so that no file here stands in for a standard module

SOURCE = '''\
def shipping(grams, cents, express=False):
    """The price of sending an order that weighs `grams` and is worth `cents`.

    Up to 500 g costs 400, and each further 500 g or part of it 150 more. Orders worth 5000 or more go
    free. Express adds 900, to free orders too. A weight of 0 or less raises ValueError.
    """
    if grams <= 0:
        raise ValueError("grams must be positive")
    price = 400 + 150 * ((grams - 1) // 500)
    if cents >= 5000:
        price = 0
    return price + 900 if express else price
'''
MUTANTS = [
    ("grams <= 0", "grams < 0"),
    ("grams <= 0", "grams == 0"),
    ("(grams - 1)", "grams"),
    ("(grams - 1)", "max(grams - 2, 0)"),
    ("150 * (", "150 * min(1, "),
    ("= 400", "= 410"),
    ("cents >= 5000", "cents > 5000"),
    ("cents >= 5000", "cents >= 4999"),
    ("cents >= 5000", "cents == 5000"),
    ("price = 0", "return 0"),
    ("price + 900", "900"),
    ("express=False", "express=True"),
]


def passes(source):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy("test_shipping.py", folder)
        pathlib.Path(folder, "shipping.py").write_text(source)
        command = [sys.executable, "-S", "-m", "unittest", "test_shipping"]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0


assert passes(SOURCE), "the tests fail on correct code"
assert passes(SOURCE.replace("price", "amount")), "the tests depend on the source text"
for old, new in MUTANTS:
    assert not passes(SOURCE.replace(old, new)), f"not caught: {old} -> {new}"
print("all checks passed")
