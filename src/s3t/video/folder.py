"""A folder of numbered pictures as a clip."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from s3t.storage.files import digest, file_digest
from s3t.video.clip import Frames, StoredClip, UnusableClip, check_resolution

PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}


def is_picture(name: str) -> bool:
    """By its ending. Hidden files aren't."""
    return not name.startswith(".") and Path(name).suffix.lower() in PICTURE_SUFFIXES


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Puts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


class FrameFolder(StoredClip):
    """Pictures in natural order, shown at a constant `fps`."""

    def __init__(self, path: Path, name: str, fps: float) -> None:
        super().__init__(path, name)
        self.fps = fps
        self._files = self._listed()
        if not self._files:
            raise UnusableClip(path, "the folder holds no pictures.")
        self.timestamps = [index / fps for index in range(len(self._files))]
        self.duration = len(self._files) / fps
        self.width, self.height = self._load(0).size

    def whereabouts(self) -> dict[str, float]:
        """Its rate."""
        return {"fps": self.fps}

    def _listed(self) -> list[str]:
        return sorted((file.name for file in self.path.iterdir() if is_picture(file.name)), key=natural_order)

    def _load(self, index: int) -> Image.Image:
        file = self.path / self._files[index]
        try:
            with Image.open(file) as picture:
                check_resolution(file, *picture.size)
                upright = ImageOps.exif_transpose(picture)
                if upright.mode.startswith("I;16"):  # a plain conversion would clip these to white
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                return upright.convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise UnusableClip(self.path, f"{file.name} can't be read ({error}). Replace or remove it.") from None

    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Upright, in RGB, and all at one size."""
        return (np.asarray(self._load(index).resize((width, height))) for index in indices)

    def _content_hash(self) -> str:
        return digest(self.fps, [file_digest(self.path / file) for file in self._listed()])
