"""Scales an image down to what a model takes. This blocks."""

import io
from dataclasses import dataclass

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})

_READ = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")  # Pillow starts other programs for some of the rest
_SENT = {"PNG": "image/png", "JPEG": "image/jpeg"}  # which every provider takes
_MOST_PIXELS = 80_000_000
_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Picture:
    mime_type: str
    data: bytes
    size: tuple[int, int] = (0, 0)  # of the original


def shrink_to_fit(data: bytes, most_pixels: int, most_bytes: int) -> Picture:
    """The same bytes always give the same picture. Raises ValueError if they are no image."""
    from PIL import Image, ImageOps  # slow to import

    try:
        with Image.open(io.BytesIO(data), formats=_READ) as original:
            size, kind = original.size, _SENT.get(original.format or "")
            if size[0] * size[1] > _MOST_PIXELS:
                raise ValueError("it has too many pixels")
            original.load()
            is_upright = original.getexif().get(_ORIENTATION, 1) == 1
            if kind and is_upright and max(size) <= most_pixels and len(data) <= most_bytes:
                return Picture(kind, data, size)
            upright = ImageOps.exif_transpose(original).convert("RGBA")
    except Exception as error:  # its decoders raise errors of every kind
        raise ValueError(str(error).partition(" <_io")[0]) from error

    image = Image.new("RGB", upright.size, "white")
    image.paste(upright, mask=upright)
    while True:
        image.thumbnail((most_pixels, most_pixels), Image.Resampling.LANCZOS)
        for name in ("JPEG",) if kind == "image/jpeg" else _SENT:
            image.save(encoded := io.BytesIO(), name, quality=85)
            if encoded.tell() <= most_bytes:
                return Picture(_SENT[name], encoded.getvalue(), size)
        most_pixels = max(image.size) * 3 // 4
