from app.models import Post
from app.text import slugify

__all__ = ["link", "slugify"]


def link(title):
    return f"/posts/{Post(title).slug}"
