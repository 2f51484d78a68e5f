import ast
import pathlib
import subprocess
import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

for name, barred in (
    ("text", ["models", "views"]),
    ("models", ["views"]),
    ("views", []),
):
    code = f"import sys, app.{name}; assert not any('app.' + each in sys.modules for each in {barred})"
    subprocess.run([sys.executable, "-c", code], check=True)
    tree = ast.parse(pathlib.Path(f"app/{name}.py").read_text())
    assert all(
        n in tree.body
        for n in ast.walk(tree)
        if isinstance(n, (ast.Import, ast.ImportFrom))
    )

from app import models, text, views

assert views.slugify is text.slugify and text.slugify.__module__ == "app.text"
assert (
    views.link("Hello, World!") == "/posts/hello-world"
    and models.Post("A b").slug == "a-b"
)
print("all checks passed")
