"""A folder of numbered pictures as a clip."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from s3t import log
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


def in_order(path: Path, names: Sequence[str]) -> list[str]:
    """One numbered series, without any stray picture beside it. Several series are refused."""
    stems = {name: Path(name).stem.casefold() for name in names}
    fractions = {digits for stem in stems.values() for digits in re.findall(r"\d[.,](\d+)", stem)}
    # 1.10 after 1.9 counts up. As a decimal it would be written 1.1, unless all have as many digits.
    are_decimals = not any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    number = re.compile(r"(\d+(?:[.,]\d+)?)" if are_decimals or len(set(map(len, fractions))) == 1 else r"(\d+)")
    parts = {name: number.split(stem) for name, stem in stems.items()}
    has_twins = len(set(stems.values())) < len(names)
    counts_twice = len({tuple(each[-2:]) for each in parts.values()}) <= len(names) / 2
    series = defaultdict(list)
    for name, own in parts.items():
        # A number that sticks to a word names a camera, as in cam1_0001, if the last number starts again with each.
        names_camera = counts_twice and len(own) == 5 and bool(re.search(r"[a-z]{2}[_-]?\Z", own[0]))
        pattern = [part if place % 2 == 0 or (place == 1 and names_camera) else "#" for place, part in enumerate(own)]
        series["".join(pattern) + Path(name).suffix.lower() * has_twins].append(name)
    long = {pattern: own for pattern, own in series.items() if len(own) > 1}
    if sum(map(len, long.values())) > len(names) * 2 / 3:  # or else the names have no pattern, as hashes haven't
        if len(long) > 1:
            cause = f"it holds {len(long)} series of pictures ({', '.join(sorted(long)[:5])}). Give each a folder."
            raise UnusableClip(path, cause)
        (kept,) = long.values()
        if strays := sorted(set(names).difference(kept)):
            log.warning("%s: passing over %d pictures outside its series, such as %s.", path, len(strays), strays[0])
        names = kept
    return sorted(
        names, key=lambda name: [Decimal(x.replace(",", ".")) if i % 2 else x for i, x in enumerate(parts[name])]
    )


class FrameFolder(StoredClip):
    """Pictures in the order of their numbers, shown at a constant `fps`."""

    def __init__(self, path: Path, name: str, fps: float) -> None:
        super().__init__(path, name)
        self.fps = fps
        self._files = self._listed()
        if not self._files:
            raise UnusableClip(path, "the folder holds no pictures.")
        self.timestamps = [index / fps for index in range(len(self._files))]
        self.duration = len(self._files) / fps
        self.width, self.height = self._load(0).size
        self._load(len(self._files) - 1)  # a copy that was cut short ends in half a picture

    def whereabouts(self) -> dict[str, float]:
        """Its rate."""
        return {"fps": self.fps}

    def _listed(self) -> list[str]:
        return in_order(self.path, sorted(file.name for file in self.path.iterdir() if is_picture(file.name)))

    def _open(self, index: int) -> Image.Image:
        file = self.path / self._files[index]
        try:
            with Image.open(file) as picture:
                check_resolution(self.path, *picture.size)
                return ImageOps.exif_transpose(picture)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UnusableClip(self.path, f"{file.name} can't be read ({error}). Replace or remove it.") from None

    def _load(self, index: int) -> Image.Image:
        """A plain conversion would clip pictures of over 8 bits to black or white."""
        picture = self._open(index)
        if picture.mode.startswith("I;16"):
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif picture.mode in ("I", "F"):
            picture = Image.fromarray((_finite(picture) * (255 / self._white)).clip(0, 255).round().astype(np.uint8))
        return picture.convert("RGB")

    @cached_property
    def _white(self) -> float:
        """32-bit pictures don't say what white is. It is 1 or 255 if they stay within that, or else their peak."""
        peak = max(float(_finite(self._open(index)).max()) for index in range(len(self._files)))
        return next(white for white in (1, 255, peak) if peak <= white * 1.05)

    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        """Upright, in RGB, and all at one size."""
        return (np.asarray(self._shown(index).resize((width, height))) for index in indices)

    def _shown(self, index: int) -> Image.Image:
        for earlier in range(index, 0, -1):
            try:
                return self._load(earlier)
            except UnusableClip:
                self.warn_of_damage(f"{self._files[earlier]} can't be read")
        return self._load(0)

    def _content_hash(self) -> str:
        return digest(self.fps, [file_digest(self.path / file) for file in self._listed()])


def _finite(picture: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(picture, np.float64), posinf=0, neginf=0)
