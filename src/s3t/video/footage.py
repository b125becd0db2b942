"""Which frames of which recordings an adapter was trained on."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from s3t.storage.files import Json
from s3t.video.clip import Clip

ALL_FRAMES = range(sys.maxsize)


class TrainedFootage:
    """The ranges of frames that were trained on, by the hash of their recording. Ranges that touch are joined.

    `streams` has each recording's `stream_digest`, where it is known.
    """

    def __init__(self, windows: Iterable[tuple[str, range]], streams: dict[str, str]) -> None:
        self.windows: dict[str, list[range]] = {}
        for recording, frames in sorted(windows, key=lambda window: (window[0], window[1].start)):
            earlier = self.windows.setdefault(recording, [])
            if earlier and frames.start <= earlier[-1].stop:
                earlier[-1] = range(earlier[-1].start, max(earlier[-1].stop, frames.stop))
            else:
                earlier.append(frames)
        self.whole = {recording for recording, ranges in self.windows.items() if ALL_FRAMES in ranges}
        self.streams = dict(sorted(streams.items()))
        self._by_stream = defaultdict(list)
        for recording, stream in self.streams.items():
            self._by_stream[stream].append(recording)

    @classmethod
    def of(cls, clips: Sequence[Clip], *, counts_whole: bool = False) -> Self:
        """The frames of these clips, or with `counts_whole` all the frames of their recordings."""
        windows = []
        for clip in clips:
            is_whole = counts_whole or clip.digest == clip.source_digest
            windows.append((clip.source_digest, ALL_FRAMES if is_whole else _frames_in_recording(clip)))
        return cls(windows, {clip.source_digest: clip.stream_digest for clip in clips})

    @classmethod
    def in_origins(cls, *origins: Json) -> Self:
        """All that these adapters were trained on. A recording counts as whole unless its windows are listed."""
        windows = []
        streams: dict[str, str] = {}
        for origin in origins:
            streams |= origin.get("streams", {})
            listed = origin.get("windows", {})
            for recording in origin.get("clips", []):
                if recording in listed:
                    windows += [(recording, range(first, stop)) for first, stop in listed[recording]]
                else:
                    windows.append((recording, ALL_FRAMES))
        return cls(windows, streams)

    def as_origin(self) -> Json:
        """The entries of an adapter's `s3t_adapter.json` that `in_origins` reads."""
        windows = {
            recording: [[frames.start, frames.stop] for frames in ranges]
            for recording, ranges in self.windows.items()
            if recording not in self.whole
        }
        return {"clips": list(self.windows), "windows": windows, "streams": self.streams}

    def shares_a_recording_with(self, clip: Clip) -> bool:
        return any(recording in self.windows for recording in self._hashes_of(clip))

    def shares_a_frame_with(self, clip: Clip) -> bool:
        own = _frames_in_recording(clip)
        windows = (window for recording in self._hashes_of(clip) for window in self.windows.get(recording, []))
        return any(window.start < own.stop and own.start < window.stop for window in windows)

    def _hashes_of(self, clip: Clip) -> list[str]:
        """The hash of the clip's recording, and those of its remuxed copies in this footage."""
        copies = self._by_stream.get(clip.stream_digest, []) if self.streams else []  # hashing reads the whole file
        return [clip.source_digest, *copies]


def _frames_in_recording(clip: Clip) -> range:
    return range(clip.first_frame, clip.first_frame + clip.num_frames)
