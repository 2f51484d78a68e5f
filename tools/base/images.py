"""Scales an image down to what a model accepts. This blocks."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})

# Pillow starts other programs to read some of the formats that are not listed here.
_READABLE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
# Every provider accepts these two.
_MIME_TYPES = {"PNG": "image/png", "JPEG": "image/jpeg"}
_MAX_TOTAL_PIXELS = 80_000_000
_JPEG_QUALITY = 85
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = 1


@dataclass(frozen=True)
class Picture:
    mime_type: str
    data: bytes
    size: tuple[int, int] = (0, 0)  # The width and height of the original, before any scaling.


def shrink_to_fit(data: bytes, max_side_pixels: int, max_bytes: int) -> Picture:
    """Return the image as an upright PNG or JPEG within both limits. Raises ValueError if it is no image.

    The same bytes always give the same picture.
    """
    from PIL import Image, ImageOps  # It is slow to import.

    try:
        with Image.open(io.BytesIO(data), formats=_READABLE_FORMATS) as original:
            size = original.size
            mime_type = _MIME_TYPES.get(original.format or "")
            if original.width * original.height > _MAX_TOTAL_PIXELS:
                raise ValueError("it has too many pixels")
            original.load()

            is_upright = original.getexif().get(_EXIF_ORIENTATION, _UPRIGHT) == _UPRIGHT
            if mime_type and is_upright and max(size) <= max_side_pixels and len(data) <= max_bytes:
                return Picture(mime_type, data, size)
            upright = ImageOps.exif_transpose(original).convert("RGBA")
    except Exception as error:  # Pillow's decoders raise errors of every kind.
        message_without_repr = str(error).partition(" <_io")[0]
        raise ValueError(message_without_repr) from error

    opaque = Image.new("RGB", upright.size, "white")
    opaque.paste(upright, mask=upright)
    formats = ("JPEG",) if mime_type == "image/jpeg" else ("PNG", "JPEG")
    mime_type, data = _encode_within_limits(opaque, formats, max_side_pixels, max_bytes)
    return Picture(mime_type, data, size)


def _encode_within_limits(
    image: "Image.Image", formats: tuple[str, ...], max_side_pixels: int, max_bytes: int
) -> tuple[str, bytes]:
    """Shrink `image` until it fits in one of `formats`. Returns the MIME type and the bytes."""
    from PIL import Image

    while True:
        image.thumbnail((max_side_pixels, max_side_pixels), Image.Resampling.LANCZOS)
        for image_format in formats:
            encoded = io.BytesIO()
            image.save(encoded, image_format, quality=_JPEG_QUALITY)
            if encoded.tell() <= max_bytes:
                return _MIME_TYPES[image_format], encoded.getvalue()
        max_side_pixels = max(image.size) * 3 // 4
