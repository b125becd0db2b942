"""Questions in VSTAT's format, chosen so that no constant answer scores well."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from random import Random

from s3t.questions.vstat import LETTERS, mean_relative_accuracy, with_options
from s3t.stategen.clear import ClearScene
from s3t.stategen.scene import Scene
from s3t.stategen.tasks import TASKS, Draft, Task
from s3t.storage.files import Json

FORMAT_VERSION = 1
NUMERIC_CEILING = 0.28  # the score that the best constant number may reach
SLACK = 1.5  # questions that the best constant may win beyond its ceiling, so that small pools aren't emptied
CONSTANTS = range(-30, 61)  # the numbers that are tried as constant answers


class Balance:
    """What each constant answer has scored so far on one task."""

    def __init__(self) -> None:
        self.asked = 0
        self.earned: defaultdict[int | str, float] = defaultdict(float)
        self.letters: Counter[int] = Counter()

    def pick(self, drafts: list[Draft]) -> Draft | None:
        """The draft that helps the leading constants least; None if even that one lifts them over the ceiling."""
        if not drafts:
            return None
        draft = min(drafts, key=self._leader_after)
        ceiling = 1 / (len(draft.wrong) + 1) if draft.wrong else NUMERIC_CEILING
        if self._leader_after(draft) > ceiling * (self.asked + 1) + SLACK:
            return None
        self.asked += 1
        for constant, credit in _credits(draft).items():
            self.earned[constant] += credit
        return draft

    def choose_position(self, choices: int, rng: Random) -> int:
        """The position for the right option: one that has been right least often."""
        position = min(rng.sample(range(choices), choices), key=self.letters.__getitem__)
        self.letters[position] += 1
        return position

    def _leader_after(self, draft: Draft) -> float:
        """The total of the best constant that this draft would add to."""
        return max((self.earned[constant] + credit for constant, credit in _credits(draft).items()), default=0)


def _credits(draft: Draft) -> Mapping[int | str, float]:
    """What each constant answer would earn on this question, where that is anything."""
    if isinstance(draft.answer, str):
        return {draft.answer: 1.0}
    return {number: credit for number in CONSTANTS if (credit := mean_relative_accuracy(number, draft.answer))}


def clip_name(seed: int) -> str:
    """The stem of a seed's clip and of its log."""
    return f"{seed:06d}"


def questions_for(scenes: Iterable[Scene | ClearScene], tasks: Mapping[str, Task] = TASKS) -> Json:
    """Build `questions.json`. A scene's questions depend only on earlier scenes, so adding seeds changes none."""
    rows: dict[str, list[Json]] = {name: [] for name in tasks}
    balances = {name: Balance() for name in tasks}
    for scene in scenes:
        for name, task in tasks.items():
            rng = Random(f"{scene.seed} {name}")
            drafts = list(task.drafts(scene, rng))
            rng.shuffle(drafts)
            draft = balances[name].pick(drafts)
            if draft is None:
                continue
            choices = rng.sample(draft.wrong, len(draft.wrong))
            if choices:
                position = balances[name].choose_position(len(choices) + 1, rng)
                choices.insert(position, str(draft.answer))
            rows[name].append(_row(scene, name, task, draft, choices))
    return {"format_version": FORMAT_VERSION, "data": {name: found for name, found in rows.items() if found}}


def _row(scene: Scene | ClearScene, name: str, task: Task, draft: Draft, choices: list[str]) -> Json:
    index = choices.index(str(draft.answer)) if choices else None
    return {
        "video_id": f"{clip_name(scene.seed)}_{name}",
        "video_path": f"clips/{clip_name(scene.seed)}.mp4",
        "video_source": "synthetic",
        "source_task": name,
        "question": with_options(draft.text, choices),
        "choices": choices,
        "answer": draft.answer if index is None else LETTERS[index],
        "answer_index": index,
        "answer_type": "mcq" if choices else "numeric",
        "state_element_type": "count" if scene.settings.look == "balls" else task.element,
        "state_structure": task.structure,
        "perceptual_complexity": [],
        "cumulative": task.cumulative,
        "order_dependent": task.order_dependent,
        "needs_middle": task.needs_middle,
    }
