import pathlib
import sqlite3
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

db = sqlite3.connect(":memory:")
db.executescript("""
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER, status TEXT);
CREATE TABLE payments (id INTEGER PRIMARY KEY, customer INTEGER, cents INTEGER);
INSERT INTO customers VALUES (1, 'Ada'), (2, 'Cy'), (3, 'Bo'), (4, 'Ada'), (5, 'Di');
INSERT INTO orders VALUES (1, 1, 50, 'sent'), (2, 1, 50, 'sent'), (3, 1, 7, NULL), (4, 2, 9, 'cancelled'),
    (5, 4, 20, 'sent');
INSERT INTO payments VALUES (1, 1, 10), (2, 1, 10), (3, 5, 5);
""")
rows = db.execute(pathlib.Path("balances.sql").read_text()).fetchall()
assert rows == [("Ada", 87), ("Ada", 20), ("Bo", 0), ("Cy", 0), ("Di", -5)], rows
print("all checks passed")
