"""Which frames of which recordings an adapter was trained on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from s3t.storage.files import Json
from s3t.video.clip import Clip


@dataclass(frozen=True)
class TrainedFootage:
    """Recordings, by their hashes: some whole, and some in windows."""

    whole: frozenset[str]
    windows: dict[str, list[range]]
    """Frame numbers in the recording. No two ranges touch."""
    streams: dict[str, str]
    """Each recording's `stream_digest`, where it is known."""

    @classmethod
    def of(cls, clips: Sequence[Clip], *, counts_whole: bool = False) -> Self:
        """The frames of these clips, or with `counts_whole` all the frames of their recordings."""
        whole = set()
        windows = []
        for clip in clips:
            if counts_whole or clip.digest == clip.source_digest:
                whole.add(clip.source_digest)
            else:
                windows.append((clip.source_digest, _frames_in_recording(clip)))
        return cls._joined(whole, windows, {clip.source_digest: clip.stream_digest for clip in clips})

    @classmethod
    def in_origins(cls, *origins: Json) -> Self:
        """All that these adapters were trained on. A recording counts as whole unless its windows are listed."""
        whole = set()
        windows = []
        streams: dict[str, str] = {}
        for origin in origins:
            streams |= origin.get("streams", {})
            listed = origin.get("windows", {})
            for recording in origin.get("clips", []):
                if recording in listed:
                    windows += [(recording, range(first, stop)) for first, stop in listed[recording]]
                else:
                    whole.add(recording)
        return cls._joined(whole, windows, streams)

    @classmethod
    def _joined(cls, whole: set[str], windows: list[tuple[str, range]], streams: dict[str, str]) -> Self:
        joined: dict[str, list[range]] = {}
        for recording, frames in sorted(windows, key=lambda window: window[1].start):
            if recording in whole:
                continue
            earlier = joined.setdefault(recording, [])
            if earlier and frames.start <= earlier[-1].stop:
                earlier[-1] = range(earlier[-1].start, max(earlier[-1].stop, frames.stop))
            else:
                earlier.append(frames)
        return cls(frozenset(whole), joined, dict(sorted(streams.items())))

    def as_origin(self) -> Json:
        windows = {
            recording: [[frames.start, frames.stop] for frames in self.windows[recording]]
            for recording in sorted(self.windows)
        }
        return {"clips": sorted(self.whole | set(windows)), "windows": windows, "streams": self.streams}

    def shares_a_recording_with(self, clip: Clip) -> bool:
        return any(recording in self.whole or recording in self.windows for recording in self._hashes_of(clip))

    def shares_a_frame_with(self, clip: Clip) -> bool:
        recordings = self._hashes_of(clip)
        if not self.whole.isdisjoint(recordings):
            return True
        own = _frames_in_recording(clip)
        windows = (window for recording in recordings for window in self.windows.get(recording, []))
        return any(window.start < own.stop and own.start < window.stop for window in windows)

    def _hashes_of(self, clip: Clip) -> list[str]:
        """The hash of the clip's recording, and those of its remuxed copies in this footage."""
        copies = self._by_stream.get(clip.stream_digest, []) if self.streams else []  # hashing reads the whole file
        return [clip.source_digest, *copies]

    @cached_property
    def _by_stream(self) -> dict[str, list[str]]:
        recordings = defaultdict(list)
        for recording, stream in self.streams.items():
            recordings[stream].append(recording)
        return recordings


def _frames_in_recording(clip: Clip) -> range:
    return range(clip.first_frame, clip.first_frame + clip.num_frames)
