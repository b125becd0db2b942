"""Finding empty and truncated files from their bytes, before FFmpeg reads them.

FFmpeg plays a cut-off file as if it were whole, and reports nothing. So we walk the container's outermost parts, and
compare the lengths that they declare with the file's size.
"""

from pathlib import Path
from typing import BinaryIO

MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip", b"styp")
MP4_MEDIA_BOXES = (b"moov", b"mdat", b"moof")
MATROSKA_MAGIC = b"\x1a\x45\xdf\xa3"
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
APPLE_DOUBLE_MAGIC = b"\x00\x05\x16\x07"
TS_SYNC = b"G"  # begins each packet of MPEG-TS
TS_PACKET_BYTES = 188
TRUNCATED = "the file is truncated: its data ends early. Copy or export it again."


def defect(path: Path) -> str | None:
    """Why the file can't be used, with the fix. None if its bytes show nothing wrong."""
    try:
        size = path.stat().st_size
        file = path.open("rb")
    except OSError as error:
        return f"the file can't be read ({error.strerror}). Check the path."
    with file:
        head = file.read(400)  # which reaches the third packet of MPEG-TS
        if not size:
            return "the file is empty (0 bytes). Copy it again."
        if head.startswith(b"version https://git-lfs"):
            return "this is a Git LFS pointer, not the video. Run `git lfs pull`."
        if head.startswith(APPLE_DOUBLE_MAGIC):
            return "this is a macOS AppleDouble side file, not a video. Use the file without the '._'."
        if head[4:8] in MP4_FIRST_BOXES:
            return _mp4_defect(file, size)
        return None if _is_whole(head, file, size) else TRUNCATED


def _is_whole(head: bytes, file: BinaryIO, size: int) -> bool:
    if head.startswith(MATROSKA_MAGIC):
        return _matroska_is_whole(file, size)
    if head.startswith(b"RIFF"):
        return _avi_is_whole(file, size)
    if head.startswith(b"GIF8"):
        tail = _read(file, max(0, size - 64), 64)
        return tail.rstrip(b"\0\r\n").endswith(b";")
    for prefix in (0, 4):  # M2TS puts four bytes of time before each packet
        if head[prefix :: prefix + TS_PACKET_BYTES] == 3 * TS_SYNC:
            return _transport_stream_is_whole(file, size, prefix)
    return True


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_defect(file: BinaryIO, size: int) -> str | None:
    """An MP4 is a series of boxes, each of which begins with its length and its type."""
    position = 0
    boxes = []
    while position + 8 <= size:
        header = _read(file, position, 16)
        boxes.append(header[4:8])
        length = int.from_bytes(header[:4])
        if length == 1:  # a 64-bit length follows the type
            length = int.from_bytes(header[8:])
        elif length == 0:  # the box runs to the end
            length = size - position
        if length < 8:
            break
        position += length
    if b"moov" not in boxes:
        return "the recording stopped before its index (the moov atom) was written. Export or copy it again."
    # Cameras append trailers that aren't boxes, so only an unfinished media box counts.
    is_unfinished = position > size and boxes[-1] in MP4_MEDIA_BOXES
    lacks_last_fragment = boxes[-1] == b"moof"  # a fragment's header, without its data
    return TRUNCATED if is_unfinished or lacks_last_fragment else None


def _transport_stream_is_whole(file: BinaryIO, size: int, prefix: int) -> bool:
    """Recorders pad the file, so bytes after the last whole packet count only if they begin another."""
    packet_bytes = prefix + TS_PACKET_BYTES
    rest = _read(file, size - size % packet_bytes, packet_bytes)
    if len(rest) <= prefix:
        return not any(rest)
    return not rest[prefix:].startswith(TS_SYNC)


def _matroska_is_whole(file: BinaryIO, size: int) -> bool:
    """An element is an id, a length and data. The leading zeros of the id and of the length say how long each is."""
    position = 0
    while position < size:
        header = _read(file, position, 12)
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4:
            return True  # padding, and no element
        if len(header) <= id_bytes:
            return False  # half a header
        length_bytes = 9 - header[id_bytes].bit_length()
        all_ones = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(header[id_bytes : id_bytes + length_bytes]) & all_ones
        position += id_bytes + length_bytes
        if length == all_ones:
            continue  # a live stream leaves the length open, so we step inside the element
        position += length
        if header[:id_bytes] == MATROSKA_SEGMENT:
            break
    return position <= size


def _avi_is_whole(file: BinaryIO, size: int) -> bool:
    """An AVI is one RIFF chunk, or several if it is large."""
    position = 0
    while (header := _read(file, position, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == 0xFFFFFFFF:  # written to a pipe
            return True
        position += 8 + length
    return position <= size
