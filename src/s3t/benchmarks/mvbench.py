"""MVBench with lmms-eval's prompt and extraction, from the main branch's layout or the pre-cut revision's."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from s3t.benchmarks.base import Benchmark, each_row, first_existing, first_match, json_rows
from s3t.questions.question import LETTERS, Question
from s3t.storage.files import Json

FRAME_FOLDER_FPS = 3
SUPPLEMENT = "data0613"  # a later archive, with the STAR and CLEVRER videos that the first ones lack
# Each task's videos: the main branch's folder, then the `video` revision's, whose clips are already cut.
PERCEPTION = ["perception/videos"]
STAR = ["star/Charades_v1_480", "star/Charades_segment"]
CLEVRER = ["clevrer/video_validation"]
FOLDERS = {
    **dict.fromkeys(["action_count", "object_shuffle", "state_change", "character_order"], PERCEPTION),
    **dict.fromkeys(["action_sequence", "action_prediction", "object_interaction"], STAR),
    **dict.fromkeys(["moving_count", "moving_direction", "moving_attribute"], CLEVRER),
    **dict.fromkeys(["object_existence", "counterfactual_inference"], CLEVRER),
    "action_localization": ["sta/sta_video", "sta/sta_video_segment"],
    "action_antonym": ["ssv2_video", "ssv2_video_mp4"],
    "fine_grained_action": ["Moments_in_Time_Raw/videos"],
    "fine_grained_pose": ["nturgbd", "nturgbd_convert"],
    "unexpected_action": ["FunQA_test/test"],
    "scene_transition": ["scene_qa/video"],
    "egocentric_navigation": ["vlnqa"],
    "episodic_reasoning": ["tvqa/frames_fps3_hq", "tvqa/video_fps3_hq_segment"],
}


class MvBench(Benchmark):
    """Twenty tasks, each with a JSON file and a folder of videos."""

    name = "mvbench"
    protocol = "lmms-eval prompt and extraction; an empty reply is wrong"
    max_new_tokens = 16
    hub_id = "OpenGVLab/MVBench"
    sizes = dict.fromkeys(FOLDERS, 200)
    how_to_complete = (
        "The NTU RGB+D videos of fine_grained_pose are not on the Hub, because of their licence. Ask the ROSE Lab for"
        " them (https://rose1.ntu.edu.sg/dataset/actionRecognition/), and put those that video/MVBench_videos_ntu.txt"
        " lists in video/nturgbd."
    )

    def read(self, data: Path, subset_tasks: Sequence[str]) -> Iterator[Question]:
        """Whichever tasks' files are there are read, in alphabetical order."""
        in_folder = (first_existing(data / "json" / f"{task}.json", data / f"{task}.json") for task in sorted(FOLDERS))
        for file in [data] if data.is_file() else filter(Path.exists, in_folder):
            folder = file.absolute().parent
            root = folder.parent if folder.name == "json" else folder
            yield from each_row(json_rows(file), file, partial(_question, file.stem, root))

    def is_on_hub(self, question: Question) -> bool:
        return question.task != "fine_grained_pose"

    def extract(self, question: Question, response: str) -> str | None:
        """lmms-eval's rule takes an opening "A.", or else the first lone letter."""
        reply = response.strip()
        without_punctuation = re.sub(r"[;/\[\]\"{}()=+\\_\-><@`,?!]", " ", reply)
        opening_letter = first_match(reply, r"(?i)\A([A-E])\.[^\n]+\Z")
        letter = opening_letter or first_match(without_punctuation, r"(?i)\b([A-E])\b")
        return letter.upper() if letter else None


def _question(task: str, root: Path, row: Json) -> Question:
    choices = [str(candidate) for candidate in row["candidates"]]
    video = row["video"]
    if str(row["answer"]) not in choices:
        raise ValueError(f"the answer '{row['answer']}' is not among the candidates")
    folders = [*FOLDERS.get(task, []), ""]
    bases = (root / "video", root, root / "video" / SUPPLEMENT, root / SUPPLEMENT)
    path = first_existing(*(base / folder / video for folder in folders for base in bases))
    already_cut = any(part.endswith("_segment") for part in path.parts[len(root.parts) :])
    options = "".join(f"({letter}) {choice}\n" for letter, choice in zip(LETTERS, choices, strict=False))
    return Question(
        video=f"{folders[0]}/{video}".lstrip("/"),
        path=path,
        text=f"{row['question']}\n{options}".strip(),
        prompt=f"Question:{row['question']}\nOption:\n{options}Only give the best option.\n",
        answer=LETTERS[choices.index(str(row["answer"]))],
        task=task,
        choices=tuple(choices),
        groups={"task": task},
        span=(float(row["start"]), float(row["end"])) if "start" in row and not already_cut else None,
        fps=FRAME_FOLDER_FPS,
    )
