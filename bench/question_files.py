"""The time that reading 100,000 questions takes. Run it with another checkout's `src` on PYTHONPATH to compare."""

import csv
import json
import tempfile
import time
from pathlib import Path
from random import Random

from s3t.benchmarks import find_benchmark

ROWS = 100_000
VIDEOS = 10_000
THINGS = ["cups", "balls", "people", "cars", "boxes", "plates", "dogs", "chairs"]
COLOURS = ["red", "green", "blue", "yellow", "black", "white", "orange", "pink"]


def draw_row(number, random):
    """A count, a yes or no, a choice or a phrase. No two questions have the same text."""
    about = f"{random.choice(THINGS)} at place {number}"
    choices = random.sample(COLOURS, 4)
    question, answer, options = random.choice(
        [
            (f"How many {about} are moved?", random.randrange(20), ""),
            (f"Are the {about} moved?", random.choice(["yes", "no"]), ""),
            (f"Which colour are the {about}?", random.choice(choices), "|".join(choices)),
            (f"What covers the {about}?", f"a {choices[0]} cloth", ""),
        ]
    )
    start = random.randrange(6000) / 10
    where = {"video": f"clips/{random.randrange(VIDEOS)}.mp4", "start": start, "end": start + 20}
    return {"id": number, **where, "question": question, "answer": answer, "choices": options, "room": number % 7}


def main():
    random = Random(0)
    rows = [draw_row(number, random) for number in range(ROWS)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "clips").mkdir()
        for number in range(VIDEOS):
            (folder / f"clips/{number}.mp4").touch()
        with (folder / "questions.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        (folder / "questions.json").write_text(json.dumps(rows))
        (folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for path in sorted(folder.glob("questions.*")):
            started = time.process_time()
            count = len(find_benchmark("custom").questions(path))
            print(f"{path.name}: {count:,} questions in {time.process_time() - started:.1f} s of CPU time")


if __name__ == "__main__":
    main()
