"""Frames side by side, with their times."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, PngImagePlugin

from s3t.messages import S3TError
from s3t.storage.files import staged
from s3t.video.view import View

CAPTION_HEIGHT = 16
TITLE_HEIGHT = 32
MAX_COLUMNS = 12


def strip(view: View, side: int = 128) -> Image.Image:
    """Draw a view's frames in rows, each over its time."""
    frames = view.clip.frames(view.indices, side)
    count, frame_height, frame_width, _ = frames.shape
    cell_width = frame_width + 2
    cell_height = frame_height + CAPTION_HEIGHT
    columns = min(MAX_COLUMNS, count)
    picture = Image.new("RGB", (columns * cell_width, math.ceil(count / columns) * cell_height), "white")
    for index, (frame, time) in enumerate(zip(frames, view.times, strict=True)):
        row, column = divmod(index, columns)
        left = column * cell_width
        top = row * cell_height
        picture.paste(Image.fromarray(frame), (left, top))
        ImageDraw.Draw(picture).text((left + 2, top + frame_height + 1), f"{time:.1f} s", "black")
    return picture


def contact_sheet(rows: Sequence[tuple[str, View]], path: Path) -> None:
    """Write a PNG with a titled strip for each view."""
    strips = [strip(view) for _, view in rows]
    width = max(picture.width for picture in strips)
    height = sum(TITLE_HEIGHT + picture.height for picture in strips)
    sheet = Image.new("RGB", (width, height), "white")
    top = 0
    for (title, _), picture in zip(rows, strips, strict=True):
        ImageDraw.Draw(sheet).text((2, top + 12), title, "black", font_size=14)
        sheet.paste(picture, (0, top + TITLE_HEIGHT))
        top += TITLE_HEIGHT + picture.height
    save_picture(sheet, path)


def data_uri(picture: Image.Image) -> str:
    """Encode a picture as a JPEG that can go inside a page."""
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def check_picture_path(path: Path) -> None:
    """Only a picture that s3t drew may be drawn over."""
    if path.suffix.lower() != ".png":
        raise S3TError(f"The picture will be a PNG, so give {path} the ending .png.")
    if path.exists():
        with path.open("rb") as file:
            if b"Software\0s3t" not in file.read(1024):
                raise S3TError(f"{path} exists and s3t did not draw it. Name another file.")


def save_picture(picture: Image.Image, path: Path) -> None:
    """Write a PNG atomically, and mark it as s3t's."""
    check_picture_path(path)
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", "s3t")
    with staged(path) as draft:
        picture.save(draft, "PNG", pnginfo=notes)
