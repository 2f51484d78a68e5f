import re

from app.models import Post

_NOT_WORD = re.compile(r"[^a-z0-9]+")


def slugify(text):
    return _NOT_WORD.sub("-", text.lower()).strip("-")


def link(title):
    return f"/posts/{Post(title).slug}"
