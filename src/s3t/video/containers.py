"""What a file's bytes say before FFmpeg reads it. FFmpeg plays a cut-off file as if it were whole."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"styp")
MP4_MEDIA_BOXES = (b"moov", b"mdat", b"moof")
MATROSKA_SEGMENT = 0x18538067
TRUNCATED = "the file is truncated: its data ends early. Copy or export it again."


def defect(path: Path) -> str | None:
    """Why the file can't be used, with the fix. None if its bytes show nothing wrong."""
    try:
        size, file = path.stat().st_size, path.open("rb")
    except OSError as error:
        return f"can't be read ({error.strerror}). Check the path."
    with file:
        head = file.read(400)
        if not size:
            return "the file is empty (0 bytes). Copy it again."
        if head.startswith(b"version https://git-lfs"):
            return "this is a Git LFS pointer, not the video. Run `git lfs pull`."
        if head.startswith(b"\x00\x05\x16\x07"):
            return "this is a macOS AppleDouble side file, not a video. Use the file without the '._'."
        if head[4:8] in MP4_FIRST_BOXES:
            return _mp4_defect(file, size)
        is_whole = _checker(head)
        return None if is_whole(file, size) else TRUNCATED


def _checker(head: bytes) -> Callable[[BinaryIO, int], bool]:
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _matroska_is_whole
    if head.startswith(b"RIFF"):
        return _riff_is_whole
    if head.startswith(b"GIF8"):
        return lambda file, size: _read(file, max(0, size - 64), 64).rstrip(b"\0\r\n").endswith(b";")
    for offset, packet_bytes in ((0, 188), (4, 192)):
        if head[offset::packet_bytes] == b"GGG":  # MPEG-TS starts each packet with this byte
            return partial(_transport_stream_is_whole, packet_bytes, offset)
    return lambda _file, _size: True


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_defect(file: BinaryIO, size: int) -> str | None:
    position, boxes = 0, []
    while position + 8 <= size:
        header = _read(file, position, 16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length or size - position
        boxes.append(header[4:8])
        if length < 8:
            break
        position += length
    if b"moov" not in boxes:
        return "the recording stopped before its index (the moov atom) was written. Export or copy it again."
    # Cameras append trailers that aren't boxes, so only an unfinished media box counts.
    unfinished = position > size and boxes[-1] in MP4_MEDIA_BOXES
    return TRUNCATED if unfinished or boxes[-1] == b"moof" else None


def _transport_stream_is_whole(packet_bytes: int, offset: int, file: BinaryIO, size: int) -> bool:
    """Recorders pad the file, so bytes after the last whole packet count only if they begin another."""
    rest = _read(file, size - size % packet_bytes, packet_bytes)
    return rest[offset : offset + 1] != b"G" if len(rest) > offset else not any(rest)


def _matroska_is_whole(file: BinaryIO, size: int) -> bool:
    position = 0
    while position < size:
        header = _read(file, position, 12)
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4 or len(header) <= id_bytes:
            return id_bytes > 4  # padding, or half a header
        size_bytes = 9 - header[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown
        position += id_bytes + size_bytes
        if length != unknown:  # a live stream leaves lengths open, and we step inside
            position += length
            if int.from_bytes(header[:id_bytes]) == MATROSKA_SEGMENT:
                break
    return position <= size


def _riff_is_whole(file: BinaryIO, size: int) -> bool:
    position = 0
    while (header := _read(file, position, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            return True
        position += 8 + length
    return position <= size
