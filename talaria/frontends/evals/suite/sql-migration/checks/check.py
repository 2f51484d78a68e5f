import pathlib
import sqlite3
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module


def raises(kind, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised for {args} {kwargs}")


db = sqlite3.connect(":memory:")
db.executescript("""
PRAGMA foreign_keys = ON;
CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT NOT NULL);
CREATE TABLE posts (id INTEGER PRIMARY KEY, author INTEGER NOT NULL REFERENCES users (id) ON DELETE CASCADE);
INSERT INTO users VALUES (2, ' Ada@x.example'), (3, 'BO@x.example '), (5, 'ada@x.example'), (9, 'ADA@X.example');
INSERT INTO posts VALUES (1, 9), (2, 3), (3, 5), (4, 2);
""")
db.executescript(pathlib.Path("migrations/002.sql").read_text())
assert db.execute("SELECT id, email FROM users ORDER BY id").fetchall() == [
    (2, "ada@x.example"),
    (3, "bo@x.example"),
]
assert db.execute("SELECT id, author FROM posts ORDER BY id").fetchall() == [
    (1, 2),
    (2, 3),
    (3, 2),
    (4, 2),
]
raises(
    sqlite3.IntegrityError,
    db.execute,
    "INSERT INTO users (email) VALUES ('Bo@x.example')",
)
db.execute("INSERT INTO users (email) VALUES ('cy@x.example')")
print("all checks passed")
