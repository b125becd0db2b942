"""Small videos from a fixed camera, and copies of them as people make them."""

import av
import numpy as np

COLOURS = {"red": (230, 30, 30), "blue": (30, 30, 230), "green": (30, 230, 30)}


def write_video(path, frames, fps=4, codec="libx264", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=fps, options=options)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def reencode(source, target, *, scale=1.0, every=1, codec="libx264", **options):
    """Write a copy at another size, with only every so many frames, or in another codec."""
    with av.open(str(source)) as container:
        stream = container.streams.video[0]
        width = 2 * round(stream.width * scale / 2)
        height = 2 * round(stream.height * scale / 2)
        frames = [frame.to_ndarray(width=width, height=height, format="rgb24") for frame in container.decode(stream)]
        fps = stream.guessed_rate / every
    return write_video(target, frames[::every], fps, codec, **options)


def remux(source, target):
    """Write a copy with the same coded pictures in another container."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(source)) as original, av.open(str(target), "w") as copy:
        copy.metadata["title"] = "A copy"
        stream = copy.add_stream_from_template(original.streams.video[0])
        for packet in original.demux(video=0):
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    return target


def lamp_frames(colours, seed):
    """A frame for each colour of a lamp that fills the picture, with a moth whose path depends on the seed."""
    random = np.random.default_rng(seed)
    frames = []
    for colour in colours:
        frame = np.full((32, 32, 3), COLOURS[colour], np.uint8)
        top, left = random.integers(0, 26, 2)
        frame[top : top + 6, left : left + 6] = 255
        frames.append(frame)
    return frames


def write_lamps(folder, count, palette=("red", "blue")):
    """Write two-second clips whose lamps take these colours by turns, and return the colours by file name."""
    colours = {f"{number:02d}.mp4": palette[number % len(palette)] for number in range(count)}
    for seed, (name, colour) in enumerate(colours.items()):
        write_video(folder / name, lamp_frames([colour] * 8, seed))
    return colours
