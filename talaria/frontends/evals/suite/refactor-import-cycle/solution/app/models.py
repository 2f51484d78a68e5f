from app.text import slugify


class Post:
    def __init__(self, title):
        self.slug = slugify(title)
