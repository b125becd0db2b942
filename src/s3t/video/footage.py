"""Which frames of which recordings an adapter was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from s3t.storage.files import Json
from s3t.video.clip import Clip


@dataclass(frozen=True)
class Footage:
    """Recordings, by their hashes: some whole, and some in windows."""

    whole: frozenset[str]
    windows: dict[str, list[range]]
    """Frame numbers in the recording. No two ranges touch."""

    @classmethod
    def of(cls, clips: Iterable[Clip]) -> Self:
        whole = set()
        windows = []
        for clip in clips:
            if clip.digest == clip.source_digest:
                whole.add(clip.digest)
            else:
                windows.append((clip.source_digest, _frames_in_recording(clip)))
        return cls._joined(whole, windows)

    @classmethod
    def in_origins(cls, *origins: Json) -> Self:
        """All that these adapters were trained on. A recording counts as whole unless its windows are listed."""
        whole = set()
        windows = []
        for origin in origins:
            listed = origin.get("windows", {})
            for recording in origin.get("clips", []):
                if recording in listed:
                    windows += [(recording, range(first, stop)) for first, stop in listed[recording]]
                else:
                    whole.add(recording)
        return cls._joined(whole, windows)

    @classmethod
    def _joined(cls, whole: set[str], windows: list[tuple[str, range]]) -> Self:
        joined: dict[str, list[range]] = {}
        for recording, frames in sorted(windows, key=lambda window: window[1].start):
            if recording in whole:
                continue
            earlier = joined.setdefault(recording, [])
            if earlier and frames.start <= earlier[-1].stop:
                earlier[-1] = range(earlier[-1].start, max(earlier[-1].stop, frames.stop))
            else:
                earlier.append(frames)
        return cls(frozenset(whole), joined)

    def as_origin(self) -> Json:
        windows = {
            recording: [[frames.start, frames.stop] for frames in self.windows[recording]]
            for recording in sorted(self.windows)
        }
        return {"clips": sorted(self.whole | set(windows)), "windows": windows}

    def shares_a_frame_with(self, clip: Clip) -> bool:
        if clip.source_digest in self.whole:
            return True
        own = _frames_in_recording(clip)
        windows = self.windows.get(clip.source_digest, [])
        return any(window.start < own.stop and own.start < window.stop for window in windows)


def _frames_in_recording(clip: Clip) -> range:
    return range(clip.first_frame, clip.first_frame + clip.num_frames)
