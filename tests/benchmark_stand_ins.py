"""A few rows of each published benchmark, in its own layout."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
from conftest import DATA
from PIL import Image

VIDEO = DATA / "videos/plain_h264.mp4"


def put(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(VIDEO.read_bytes() if content is None else json.dumps(content).encode())
    return path


def write_vstat(root):
    rows = {
        task: [
            {
                "video_path": f"videos/{source}/{task}/1.mp4",
                "question": "How many?",
                "answer": 3,
                "state_structure": "Dict",
            }
        ]
        for task, source in (("lego", "youtube"), ("soccer", "youtube"), ("dice", "synthetic"))
    }
    for (row,) in rows.values():
        put(root / row["video_path"])
    put(root / "vstat_qa_clean.json", {"data": rows})


def write_mvbench(root):
    row = {"video": "v.mp4", "question": "How many?", "candidates": ["3", "2", "4"], "answer": "2"}
    put(root / "json/action_count.json", [row])
    put(root / "json/action_sequence.json", [row | {"start": 1, "end": 2}])
    put(root / "json/episodic_reasoning.json", [row | {"video": "scene", "start": 1, "end": 3}])
    put(root / "video/perception/videos/v.mp4")
    put(root / "video/star/Charades_v1_480/v.mp4")
    (frames := root / "video/tvqa/frames_fps3_hq/scene").mkdir(parents=True)
    for number in range(1, 13):
        Image.new("RGB", (32, 32), (number, 0, 0)).save(frames / f"{number:05d}.jpg")


TEMPCOMPASS = {
    "multi-choice": {"question": "What moves?\nA. a dog\nB. a cat", "answer": "B. a cat"},
    "yes_no": {"question": "Does it move?", "answer": "no"},
    "caption_matching": {
        "question": "Which fits?\nCaption A: It runs.\nCaption B: It sits.",
        "answer": "Caption B: It sits.",
    },
}


def write_tempcompass(root):
    put(root / "videos/1_reverse.mp4")
    for task, row in TEMPCOMPASS.items():
        (root / task).mkdir()
        table = pyarrow.Table.from_pylist([row | {"video_id": "1_reverse", "dim": "action"}])
        pyarrow.parquet.write_table(table, root / task / "test-00000-of-00001.parquet")


def write_mmvu(root):
    row = {"video": "https://example.org/resolve/main/videos/Art/0.mp4", "question": "Which?", "answer": "E"}
    choices = dict(zip("ABCDE", ["oil", "ink", "chalk", "clay", "wax"], strict=True))
    rows = [row | {"question_type": "open-ended"}, row | {"question_type": "multiple-choice", "choices": choices}]
    put(root / "validation.json", rows)
    put(root / "videos/Art/0.mp4")


def write_vetbench(root):
    for task in ("cup", "card"):
        put(root / task / "QA.json", [{"video": f"{task}_001.mp4", "task": task, "question": "Where?", "answer": "B"}])
        put(root / task / f"{task}_001.mp4")


STAND_INS = {
    writer.__name__[6:]: writer
    for writer in (write_vstat, write_mvbench, write_tempcompass, write_mmvu, write_vetbench)
}


HEADER = ["video", "question", "answer", "choices", "room"]


ROWS = [
    ["clips/é.mp4", "How many cups, in all?", "3", "", "café"],
    ["clips/b.mp4", 'Which "one"?', "red", "blue|red", "hall"],
]


def table(header=HEADER, rows=ROWS, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *rows])
    return buffer.getvalue()
