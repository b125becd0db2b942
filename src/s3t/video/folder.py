"""A folder of pictures as a clip, in the order of their times or else of their numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from s3t.messages import log
from s3t.storage.files import PICTURE_SUFFIXES
from s3t.storage.hashes import digest, file_digest
from s3t.video.clip import Frames, StoredClip, UnusableClip, check_resolution
from s3t.video.clocks import times_in


def is_picture(name: str) -> bool:
    """Whether a file's name has a picture's ending, and isn't hidden."""
    return not name.startswith(".") and Path(name).suffix.lower() in PICTURE_SUFFIXES


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.jpg before 10.jpg."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


class FrameFolder(StoredClip):
    """Pictures in the order in which they were taken, shown at a constant `fps`."""

    def __init__(self, path: Path, name: str, fps: float) -> None:
        super().__init__(path, name)
        self.fps = fps
        self._files = _in_time_order(path, self._listed())
        if not self._files:
            raise UnusableClip(path, "the folder holds no pictures.")
        self.timestamps = [index / fps for index in range(len(self._files))]
        self.duration = len(self._files) / fps
        self.width, self.height = self._load(0).size
        self._load(len(self._files) - 1)  # a copy that was cut short ends in half a picture

    @cached_property
    def stream_digest(self) -> str:
        """A hash of the pictures, at whatever rate they are shown."""
        self._check_unchanged()
        return digest([file_digest(self.path / file) for file in self._files])

    def whereabouts(self) -> dict[str, float]:
        return {"fps": self.fps}

    def _listed(self) -> list[str]:
        return _in_number_order(self.path, sorted(file.name for file in self.path.iterdir() if is_picture(file.name)))

    def _open(self, index: int) -> Image.Image:
        file = self.path / self._files[index]
        try:
            with Image.open(file) as picture:
                check_resolution(self.path, *picture.size)
                return ImageOps.exif_transpose(picture)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise UnusableClip(self.path, f"{file.name} can't be read ({error}). Replace or remove it.") from None

    def _load(self, index: int) -> Image.Image:
        """Open a picture as RGB. A plain conversion would clip one of over 8 bits to black or white."""
        picture = self._open(index)
        if picture.mode.startswith("I;16"):
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif picture.mode in ("I", "F"):
            levels = _finite(picture) * (255 / self._white)
            picture = Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))
        return picture.convert("RGB")

    @cached_property
    def _white(self) -> float:
        """32-bit pictures don't say what white is. It is 1 or 255 if they stay within that, or else their peak."""
        peak = max(float(_finite(self._open(index)).max()) for index in range(len(self._files)))
        return next(white for white in (1, 255, peak) if peak <= white * 1.05)

    def _read(self, indices: Sequence[int], width: int, height: int) -> Iterator[Frames]:
        return (np.asarray(self._shown(index).resize((width, height))) for index in indices)

    def _shown(self, index: int) -> Image.Image:
        """The picture itself, or the nearest one before it that can be read."""
        for earlier in range(index, 0, -1):
            try:
                return self._load(earlier)
            except UnusableClip:
                self.warn_of_damage(f"{self._files[earlier]} can't be read")
        return self._load(0)

    def _content_hash(self) -> str:
        listed = self._listed()
        files = self._files if set(listed) == set(self._files) else listed
        return digest(self.fps, [file_digest(self.path / file) for file in files])


def _finite(picture: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(picture, np.float64), posinf=0, neginf=0)


def _in_number_order(path: Path, names: Sequence[str]) -> list[str]:
    """Sort a folder's pictures by the numbers in their names. Stray pictures are dropped, and two series refused."""
    stems = {name: Path(name).stem.casefold() for name in names}
    number = _number_pattern(stems.values())
    # Text and numbers take turns: "cam1_0001" gives ["cam", "1", "_", "0001", ""].
    parts = {name: number.split(stem) for name, stem in stems.items()}

    def by_numbers(name: str) -> list[str | Decimal]:
        return [Decimal(part.replace(",", ".")) if index % 2 else part for index, part in enumerate(parts[name])]

    series = {pattern: members for pattern, members in _by_pattern(parts).items() if len(members) > 1}
    if sum(map(len, series.values())) <= len(names) * 2 / 3:  # the names have no pattern, as hashes haven't
        return sorted(names, key=by_numbers)
    if len(series) > 1:
        cause = f"it holds {len(series)} series of pictures ({', '.join(sorted(series)[:5])}). Give each a folder."
        raise UnusableClip(path, cause)
    (members,) = series.values()
    if strays := sorted(set(names).difference(members)):
        log.warning(
            "%s: skipping %d pictures that are not in its numbered series, such as %s.", path, len(strays), strays[0]
        )
    return sorted(members, key=by_numbers)


def _number_pattern(stems: Iterable[str]) -> re.Pattern[str]:
    """Decide whether 1.9 is one number or two. 1.10 counts up from it, unless all fractions have as many digits."""
    fractions = {digits for stem in stems for digits in re.findall(r"\d[.,](\d+)", stem)}
    has_trailing_zero = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    are_of_one_length = len(set(map(len, fractions))) == 1
    are_decimals = are_of_one_length or not has_trailing_zero
    return re.compile(r"(\d+(?:[.,]\d+)?)" if are_decimals else r"(\d+)")


def _by_pattern(parts: dict[str, list[str]]) -> dict[str, list[str]]:
    """Group names by what is left when their numbers become #, such as `img_#`."""
    differ_only_in_ending = len(set(map(tuple, parts.values()))) < len(parts)  # as 1.png and 1.bmp do
    last_numbers = {tuple(own[-2:]) for own in parts.values()}
    last_number_restarts = len(last_numbers) <= len(parts) / 2

    groups = defaultdict(list)
    for name, own in parts.items():
        pattern = ["#" if index % 2 else part for index, part in enumerate(own)]
        # Of two numbers, one that sticks to a word names a camera, as in cam1_0001, if the last restarts with each.
        has_two_numbers = len(own) == 5
        if last_number_restarts and has_two_numbers and re.search(r"[a-z]{2}[_-]?\Z", own[0]):
            pattern[1] = own[1]
        if differ_only_in_ending:
            pattern.append(Path(name).suffix.lower())
        groups["".join(pattern)].append(name)
    return groups


def _in_time_order(folder: Path, names: Sequence[str]) -> list[str]:
    """Sort by the EXIF times, or else by the dates in the names. `names` come in the order of their numbers."""
    named = times_in(names)
    by_name = _sorted_by(names, named.times) if named else list(names)
    if times := _exif_times(folder, by_name):
        by_exif = _sorted_by(by_name, times)
        if by_exif != by_name:
            log.warning("%s: the pictures' names and EXIF times give different orders. Using the EXIF times.", folder)
        return by_exif
    if named and named.is_ambiguous:
        log.warning(
            "%s: the order of the pictures is in doubt, since their day and month could be the other way round. Taking"
            " %s for the first and %s for the last.",
            *(folder, by_name[0], by_name[-1]),
        )
    elif not named and _may_wrap(names):
        log.warning(
            "%s: the pictures are read in their counter's order, which is in doubt, as it may have wrapped.", folder
        )
    return by_name


def _sorted_by(names: Sequence[str], times: Sequence[datetime]) -> list[str]:
    time_of = dict(zip(names, times, strict=True))
    return sorted(names, key=time_of.__getitem__)


def _exif_times(folder: Path, names: Sequence[str]) -> list[datetime] | None:
    """When each picture was taken, if all say. One that can't be opened stays behind the one before it."""
    times: list[datetime] = []
    for name in names:
        try:
            with Image.open(folder / name) as picture:
                exif = picture.getexif()
                written = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
                times.append(datetime.strptime(str(written or exif.get(ExifTags.Base.DateTime)), "%Y:%m:%d %H:%M:%S"))
        except ValueError:
            return None
        except (OSError, SyntaxError, Image.DecompressionBombError):
            times.append(times[-1] if times else datetime.min)
    return times


def _may_wrap(names: Sequence[str]) -> bool:
    """Whether a counter of fixed width runs near its bottom and near its top, with a leap between, as 0004 and 9996."""
    with suppress(IndexError):
        counters = [re.findall(r"\d+", Path(name).stem)[-1] for name in names]
        if len(set(map(len, counters))) == 1 and len(counters[0]) >= 3:
            leaps = [int(after) - int(before) for before, after in pairwise(counters)]
            return len(leaps) > 1 and max(leaps) > 10 ** len(counters[0]) / 2
    return False
