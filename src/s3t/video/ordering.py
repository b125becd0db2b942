"""Putting a folder's pictures in the order in which they were taken, where their numbers don't give it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from PIL import ExifTags, Image

from s3t.messages import log
from s3t.video.clocks import times_in


def as_taken(folder: Path, names: Sequence[str]) -> list[str]:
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
            "%s: the order of the pictures is in doubt, since their counter may have wrapped. Using it.", folder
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
