"""The recipe `timeline`, its routing, and `tune` on timelines. A stand-in reads the lamp in the model's place."""

import json
import re
import shutil
from contextlib import closing

import av
import numpy as np
import pytest
import tiny
import torch
from conftest import DATA, lines, metrics, weights
from films import FPS, film, lamp_frames
from safetensors.torch import load_file, save_file
from scenes import remux, write_video
from spies import count_calls

import s3t
from s3t.adapters.adapter import Adapter
from s3t.backbones.base import Backbone, Request
from s3t.engine.packed import PackedEngine
from s3t.method.timeline.answering import Head, Tracer, _Draft
from s3t.method.timeline.method import TimelineMethod, _is_exact, _unlikelihood
from s3t.method.timeline.questions.kinds import CHANGES, KINDS, Goal
from s3t.method.timeline.traces import write_rows
from s3t.tracking.evidence import AnswerJournal
from s3t.tracking.review import Review
from s3t.tuning import demonstration
from s3t.video import load_pool, open_clip, uniform_view

STATES = "- name: the color of the lamp\n  question: What color is the lamp?\n  options: [red, blue, green]\n"
SMALL = {"dtype": "float32", "max_answer_tokens": 3, "examples": 0, "lora.rank": 4}
SMALL |= {"timeline.questions": 2, "timeline.other_questions": 1, "timeline.growth_steps": 0}
STORIES = [
    [("red", 2), ("blue", 2)],
    [("green", 1), ("covered", 1), ("green", 1), ("red", 1)],
    [("blue", 4)],
]
COLOURS = ["red", "blue", "green"]
REAL_PROBABILITIES = Backbone.probabilities_many


def read_the_corner(model, choices):
    if not choices[0].reading.view:
        return REAL_PROBABILITIES(model, choices)
    answers = []
    for choice in choices:
        odds = np.exp(choice.reading.view.frames()[0, 1, 1, [0, 2, 1]] / 40)
        odds = np.resize(odds, len(choice.options))
        answers.append(dict(zip(choice.options, 0.9 * odds / odds.sum(), strict=True)))
    return answers


@pytest.fixture(autouse=True)
def seeing(monkeypatch):
    monkeypatch.setattr(Backbone, "probabilities_many", read_the_corner)


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lamps")
    (folder / "states.yaml").write_text(STATES)
    for number, story in enumerate(STORIES):
        film(folder / f"clips/{number}.mp4", story)
    return folder


@pytest.fixture
def teach(model, footage, tmp_path):
    def start(out="run", steps=3, more=None, clips=footage / "clips", base=model):
        source = {} if "timelines" in (more or {}) else {"states": footage / "states.yaml"}
        settings = SMALL | source | (more or {})
        return s3t.train(base, clips, tmp_path / out, recipe="timeline", steps=steps, settings=settings)

    return start


@pytest.fixture
def plans(monkeypatch):
    made, loss = [], TimelineMethod.loss
    monkeypatch.setattr(TimelineMethod, "loss", lambda *given: (made.append(given[2]), loss(*given))[1])
    return made


def shown_in(view):
    corners = view.frames()[:, 1, 1]
    assert corners.min(1).max() < 100, "a covered frame was shown"
    return [("red", "green", "blue")[channel] for channel in corners.argmax(1)]


def origin_of(run):
    return json.loads((run / "adapter/s3t_adapter.json").read_text())


def test_every_row_is_what_its_frame_shows(teach, plans, caplog):
    with caplog.at_level("INFO", "s3t"):
        run = teach(steps=20, more={"timeline.real_share": 0.4, "optimizer.lr": 0.01, "optimizer.warmup": 0})
    assert "2 changes of 'the color of the lamp', with the values red, blue, green" in caplog.text

    history = metrics(run)
    for plan, line in zip(plans, history, strict=True):
        names = [f"00:{int(time):02d}" for time in plan.student.times]
        rows = list(zip(names, shown_in(plan.student), strict=True))
        assert re.findall(r"^(\d\d:\d\d): (\w+)", line["answer"], re.MULTILINE) == rows
    assert [line["step"] for line in history if line["d_ref"]] == [10, 20]
    assert len({plan.student.times for plan in plans}) > 3 and len({line["frames"] for line in history}) > 1
    assert history[-1]["trace_loss"] < 0.8 * history[0]["trace_loss"]
    assert not origin_of(run)["supervised"] and (run / "timelines/report.html").exists()


def test_the_measures_on_logits():
    logits = torch.eye(4)[[2, 0, 3]]
    assert [_is_exact(logits, answer).item() for answer in ([2, 0, 3], [2, 1, 3])] == [1, 0]
    assert _unlikelihood(logits, 2) == pytest.approx(-(1 - logits.softmax(1)[:, 2]).log().mean())


def test_a_resumed_run_reads_nothing_again(teach, footage, tmp_path, monkeypatch):
    constant = {"optimizer.linear_decay": False}
    whole = teach("whole", 4, constant)
    teach("parts", 2, constant)
    asked = count_calls(monkeypatch, Backbone, "probabilities_many")
    moved = shutil.copy(footage / "states.yaml", tmp_path / "moved.yaml")
    resumed = teach("parts", 4, constant | {"states": moved})
    assert (asked, metrics(resumed), weights(resumed)) == ([], metrics(whole), weights(whole))

    moved.write_text(STATES.replace("green", "lime"))
    with pytest.raises(s3t.S3TError, match="states_hash: was"):
        teach("parts", 5, constant | {"states": moved})


def test_a_folder_of_track_teaches_as_its_states_do_wherever_the_footage_lies(teach, model, footage, tmp_path):
    clips = shutil.copytree(footage / "clips", tmp_path / "clips")
    base = s3t.ModelSettings(model=str(model), dtype="float32")
    s3t.track(clips, tmp_path / "tracked", model=base, states=footage / "states.yaml")
    given = {"timelines": tmp_path / "tracked", "optimizer.linear_decay": False}
    teach("given", 2, given, clips=None)

    moved = clips.rename(tmp_path / "moved")
    with pytest.raises(s3t.S3TError, match="name its new place with --clips"):
        teach("given", 3, given, clips=None)
    (moved / "0.mp4").rename(moved / "renamed.mp4")
    assert weights(teach("given", 3, given, clips=moved)) == weights(teach(more={"optimizer.linear_decay": False}))


def test_the_reports_example_is_a_whole_clip_while_lessons_are_still_short(teach):
    run = teach(steps=1, more={"examples": 1, "timeline.growth_steps": 100})
    assert metrics(run)[0]["frames"] == 2
    [example] = json.loads((run / "examples.json").read_text())["examples"]
    assert [view["frames"] for view in example["views"]] == [4]
    assert re.fullmatch(r"How many times does the .*color.* change\?", example["probe"])


def test_a_state_that_was_dropped_before_training_began_is_not_taught(teach, tmp_path):
    (tmp_path / "own.yaml").write_text(STATES + "- {question: 'Is it on?', options: [on, off], crop: [30, 30, 9, 9]}\n")
    with pytest.raises(s3t.S3TError, match="nothing to teach about 'Is it on"):
        teach(more={"states": tmp_path / "own.yaml"})
    assert origin_of(teach(steps=1))["traced_states"] == ["the color of the lamp"]


def test_footage_without_a_change_is_refused(teach, tmp_path):
    for colour in ("red", "blue"):
        film(tmp_path / f"still/{colour}.mp4", [(colour, 3)])
    with pytest.raises(s3t.S3TError, match="nothing to teach about 'the color of the lamp': no change"):
        teach(clips=tmp_path / "still")
    assert not (tmp_path / "run/adapter").exists()


def answer_until_settled(folder, value_at):
    """Answer on the review page for every frame that it asks about."""
    with closing(Review(folder)) as review:
        for entry in review.timelines():
            timeline = review.open(entry["id"])
            while asked := review.folder.fit(timeline, review.folder.index(), AnswerJournal(folder)).labelling.review:
                samples = timeline.evidence.samples
                review.act(entry["id"], "answer", samples.frames[asked[0]], value_at(samples.times[asked[0]]))


def test_an_unsettled_teacher_stops_the_run_until_the_user_has_answered(teach, footage, tmp_path, plans, monkeypatch):
    monkeypatch.setattr(Backbone, "probabilities_many", lambda _, asked: [dict.fromkeys(COLOURS, 0.3) for _ in asked])
    video = footage / "clips/0.mp4"
    with pytest.raises(s3t.S3TError, match=re.escape(f"`s3t review {tmp_path / 'run/timelines'}`")):
        teach(clips=video)
    assert not plans

    answer_until_settled(tmp_path / "run/timelines", lambda time: "red" if time < 2 else "blue")
    run = teach(clips=video)
    assert origin_of(run)["supervised"] and (run / "config.yaml").read_text().startswith("# Supervised")
    assert all(list(plan.series.values) == shown_in(plan.student) for plan in plans)


def test_a_changed_example_never_resumes_on_the_old_labels(teach, model, footage, tmp_path):
    states = tmp_path / "own.yaml"
    states.write_text(STATES + "  examples: [{video: 0.mp4, time: 3, value: blue}]\n")
    assert origin_of(teach(steps=1, more={"states": states, "window": 2}))["supervised"]
    s3t.track(footage / "clips", tmp_path / "tracked", model=model, states=states)
    assert origin_of(teach("given", 1, {"timelines": tmp_path / "tracked"}))["supervised"]

    states.write_text(states.read_text().replace("0.mp4", "2.mp4"))
    with pytest.raises(s3t.S3TError, match="states_hash: was"):
        teach(steps=2, more={"states": states, "window": 2})
    s3t.track(footage / "clips", tmp_path / "tracked", model=model, states=states)
    with pytest.raises(s3t.S3TError, match="have changed since"):
        teach("given", 2, {"timelines": tmp_path / "tracked"})


def test_answers_outside_a_runs_clips_have_no_part_in_its_labels(teach, tmp_path):
    """Green is only ever answered in the last part. A student that was fitted to it would know it in the first too."""
    video = film(tmp_path / "a.mp4", [(colour, 2) for colour in ("red", "blue", "green", "red", "blue", "green")])
    (tmp_path / "first.txt").write_text("a.mp4, 0, 8\n")
    early = {0.5: "red", 1.5: "red", 2.5: "blue", 3.5: "blue", 6.5: "red", 7.5: "red", 8.5: "blue", 9.5: "blue"}
    labels = []
    for name in ("green", "lime"):
        state = {"state": "What color is the lamp?", "options": "red,blue,green,lime"}
        (timeline,) = s3t.track(video, tmp_path / name, **state, examples=early | {10.5: name, 11.5: name}).timelines
        assert timeline.settled and [each.value for each in timeline.segments].count(name) == 2
        run = teach(f"run-{name}", 1, {"timelines": tmp_path / name}, clips=tmp_path / "first.txt")
        labels.append(json.loads((run / "labels.json").read_text())["timelines"])
    assert labels[0] == labels[1]
    assert {sample["value"] for sample in labels[0][0]["samples"]["a.mp4@0-8"]} == {"red", "blue"}


def test_joined_files_with_one_value_each_are_spliced_together(teach, model, tmp_path, plans):
    for second, colour in ((0, "red"), (2, "blue"), (4, "red")):
        film(tmp_path / f"camera/20260101_08000{second}.mp4", [(colour, 2)])
    state = {"state": "What color is the lamp?", "options": COLOURS}
    s3t.track(tmp_path / "camera", tmp_path / "tracked", model=model, join=True, **state)
    teach(steps=4, more={"timelines": tmp_path / "tracked"}, clips=None)
    assert all(list(plan.series.values) == shown_in(plan.student) for plan in plans)
    assert any(len(plan.series.order) > 1 for plan in plans)


def test_a_run_of_the_earlier_method_is_told_how_to_go_on(teach):
    run = teach(steps=1)
    marker = json.loads((run / ".s3t.json").read_text())
    del marker["settings"]["method_revision"]
    (run / ".s3t.json").write_text(json.dumps(marker))
    with pytest.raises(s3t.S3TError, match=re.escape(f"--set lora.start_from={run}")):
        teach(steps=2)


def test_a_stored_ledger_run_can_start_one(teach):
    released = DATA.parent / "released/v1"
    earlier = Adapter.load(released / "interrupted-ledger/adapter")
    more = {"lora.start_from": released / "interrupted-ledger", "optimizer.lr": 1e-7}
    later = Adapter.load(teach(steps=1, more=more, base=released / "model") / "adapter")
    for name, factors in earlier.factors.items():
        assert factors.b.any() and torch.allclose(later.factors[name].delta(), factors.delta(), atol=1e-4)
    assert "frames" not in later.origin and later.origin["usual_frames"] == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "'states' is required"),
        (["--set", "timelines=absent"], "not a folder of timelines"),
        (["--set", "timelines=absent", "--set", "states=STATES"], "Leave out 'states'"),
        (["--set", "states=absent.yaml"], "absent.yaml is missing"),
        (["--set", "states=STATES", "--set", "student_frames=1"], "student_frames"),
        (["--set", "states=STATES", "--set", "objective=forward-kl"], "Leave out 'objective'"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(flags, cause, cli, model, footage, tmp_path):
    flags = [flag.replace("STATES", str(footage / "states.yaml")) for flag in flags]
    command = ["train", "--recipe", "timeline", "--model", model, "--clips", footage / "clips", *flags]
    assert cause in cli(*command, "--out", tmp_path / "run", status=2).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("family", "row"), [("qwen3_vl", "Frame 1:"), ("llava_onevision2", "0.0 seconds:")])
def test_other_families_name_frames_as_their_prompts_do(family, row, teach, checkpoint):
    (line,) = metrics(teach(steps=1, base=checkpoint(family)))
    assert f"\n{row} " in line["answer"] and line["grad_norm"] > 0


@pytest.mark.gpu
@pytest.mark.one_card
def test_a_card_trains_as_the_cpu_does(teach):
    on_card, on_cpu = (metrics(teach(device, 3, {"device": device})) for device in ("cuda", "cpu"))
    assert [line["trace_loss"] for line in on_card] == pytest.approx([line["trace_loss"] for line in on_cpu], rel=1e-3)


def script_replies(monkeypatch, reply_to):
    """The model says `reply_to(request)`, as far as its limit allows."""

    def decode_many(model, requests, max_tokens, **_):
        return [model.tokens(reply_to(request))[:max_tokens] for request in requests]

    monkeypatch.setattr(PackedEngine, "decode_many", decode_many)


@pytest.fixture
def perfect(monkeypatch):
    """An adapter that takes the questions about the lamp, and reads its colour. Returns the windows that it sees."""
    windows = []

    def read(_, asked):
        windows.extend(reading.view for reading, _ in asked)
        return [shown_in(reading.view) if reading.view else ["red"] * 4 for reading, _ in asked]

    def heads(tracer, _, prompts):
        return {prompt: Head(tracer.states[0], Goal(CHANGES)) for prompt in prompts if "lamp" in prompt}

    monkeypatch.setattr(Tracer, "_heads", heads)
    monkeypatch.setattr(Tracer, "_read", read)
    return windows


def test_the_base_answers_every_question_that_is_not_the_adapters(teach, perfect, cli, model, tmp_path):
    run = teach(steps=5, more={"optimizer.lr": 0.1, "optimizer.warmup": 0})
    video = film(tmp_path / "long.mp4", [(COLOURS[turn % 3], 2) for turn in range(5)])
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"video,question,answer\n{video},How often does the lamp change?,4\n{video},What is it?,a room\n")
    brief = {"max_new_tokens": 6}

    traced, other = s3t.evaluate("custom", sheet, tmp_path / "eval", adapter=run, **brief).records
    _, of_base = s3t.evaluate("custom", sheet, tmp_path / "base", model=model, **brief).records
    assert [traced[key] for key in ("replied_by", "score", "cut_off", "frames")] == ["adapter", 1, False, 10]
    assert [len(window.indices) for window in perfect] == [4, 3, 3] and perfect[1].times == (0, 1, 2)
    assert re.findall(r"00:0(\d): ", traced["trace"]) == list("0123456789")
    assert other == of_base | {"replied_by": "base"}
    unrouted = s3t.load(None, run)
    assert unrouted.reply(unrouted.prefill(uniform_view(open_clip(video), 64)), other["prompt"], 6) != other["response"]

    for _ in range(2):  # the file is known for its own, and replaced
        predicted = s3t.predict(sheet, tmp_path / "replies.jsonl", adapter=run, **brief)
    assert [(line["replied_by"], "trace" in line) for line in predicted] == [("adapter", True), ("base", False)]
    assert cli("ask", video, "And the lamp?", "--adapter", run).out == traced["response"] + "\n"
    assert [each.answer for each in s3t.ask(video, "The lamp?", adapter=run, prefixes=2, **brief)] == ["2", "4"]
    (reply,) = s3t.ask(video, "Why?", adapter=run, **brief)
    assert (reply.replied_by, reply.answer) == ("base", s3t.ask(video, "Why?", model=model, **brief)[0].answer)


def test_only_a_specialist_is_exported(teach, perfect, cli, footage, tmp_path):
    command = ["export", teach(steps=1), "--out", tmp_path / "merged"]
    assert re.search("beside its base.*--specialist", cli(*command, status=2).err)
    assert not (tmp_path / "merged").exists()
    cli(*command, "--specialist")
    assert "Only questions about the color of the lamp" in (tmp_path / "merged/README.md").read_text()
    assert s3t.ask(footage / "clips/0.mp4", "The lamp?", model=tmp_path / "merged")[0].answer == "1"


def test_a_question_that_asks_for_a_time_is_left_to_the_base(teach, perfect, footage):
    run = teach(steps=1)

    def replied_by(question):
        return s3t.ask(footage / "clips/0.mp4", question, adapter=run, frames=2, max_new_tokens=2)[0].replied_by

    times = ["When does the lamp turn red?", "For how long is the lamp red?", "How many seconds is the lamp red?"]
    assert {replied_by(question) for question in times} == {"base"}
    assert replied_by("When the video ends, what color is the lamp?") == "adapter"


def test_a_soup_of_timeline_adapters_is_routed_and_says_so(teach, perfect, footage, tmp_path):
    (tmp_path / "own.yaml").write_text(STATES.replace("color of", "hue of") + "  crop: [0, 0, 32, 24]\n")
    runs = [teach("a", 1), teach("b", 1, {"states": tmp_path / "own.yaml", "student_frames": 3})]
    origin = s3t.soup([*runs, runs[0]], tmp_path / "soup").origin
    assert origin["traced_states"] == list(origin["states"]) == ["the color of the lamp", "the hue of the lamp"]
    assert origin["usual_frames"] == 3
    card = (tmp_path / "soup/README.md").read_text()
    assert "Only questions about the color of the lamp and the hue" in card and "Zone of the hue" in card
    assert s3t.ask(footage / "clips/0.mp4", "The lamp?", adapter=tmp_path / "soup")[0].answer == "1"

    origin["states"]["the hue of the lamp"]["crop"] = [1]
    (tmp_path / "soup/s3t_adapter.json").write_text(json.dumps(origin))
    with pytest.raises(s3t.S3TError, match=r"s3t_adapter\.json is damaged"):
        s3t.ask(footage / "clips/0.mp4", "The lamp?", adapter=tmp_path / "soup")


def test_a_zone_is_cut_out_in_training_and_in_use(teach, perfect, plans, tmp_path):
    frames = [np.roll(frame, 32, axis=1) for frame in lamp_frames([("red", 2), ("blue", 2), ("green", 2)])]
    video = write_video(tmp_path / "a.mp4", frames, FPS, crf="12")
    (tmp_path / "own.yaml").write_text(STATES + "  crop: [32, 0, 32, 24]\n")
    run = teach(more={"states": tmp_path / "own.yaml"}, clips=video)
    assert all(list(plan.series.values) == shown_in(plan.student) for plan in plans)

    larger = write_video(tmp_path / "b.mp4", [frame.repeat(2, 0).repeat(2, 1) for frame in frames], FPS, crf="12")
    assert [s3t.ask(each, "The lamp?", adapter=run)[0].answer for each in (video, larger)] == ["2", "2"]
    assert {window.frames().shape[1:3] for window in perfect} == {(24, 32), (48, 64)}
    with pytest.raises(s3t.S3TError, match="another shape"):
        s3t.ask(write_video(tmp_path / "c.mp4", [frame[:32] for frame in frames], FPS), "The lamp?", adapter=run)


def test_drafted_rows_are_those_of_decoding_them_one_by_one(backbone, footage):
    request = Request(backbone.prefill(uniform_view(open_clip(footage / "clips/0.mp4"), 4)), "Why?", start="So\n")
    possible = ["on", "off", "on (dim)", "1", "12", "x"]
    draft = _Draft(backbone, request, "abcd", possible)
    for _ in range(12):
        draft.revise(backbone.score_many([draft.request()])[0])

    tokens, values = [], []
    for name in "abcd":
        rows = {value: backbone.encode(name + write_rows([*values, value])[-1]) for value in possible}
        place = 0
        while len(rows) > 1:
            so_far = next(iter(rows.values()))[:place]
            logits = backbone.score_many([request._replace(answer=[*tokens, *so_far, 0])])[0][-1]
            best = max((row[place] for row in rows.values()), key=lambda token: logits[token])
            rows = {value: row for value, row in rows.items() if row[place] == best}
            place += 1
        ((value, row),) = rows.items()
        tokens, values = tokens + row, [*values, value]
    assert draft.values == values


def test_an_adapter_that_lists_no_values_is_routed_and_read_in_windows(teach, footage, tmp_path, monkeypatch):
    run = teach(steps=1)
    newer = ("states", "specialist", "subjects", "card")  # than release df75647
    origin = {key: value for key, value in origin_of(run).items() if key not in newer}
    (run / "adapter/s3t_adapter.json").write_text(json.dumps(origin))

    def reply_to(request):
        if request.start.endswith("Goal:"):
            return "the periods of blue\n00:00"
        return "".join(f"00:00{row}" for row in write_rows(shown_in(request.reading.view))) + "Changes:"

    script_replies(monkeypatch, reply_to)
    monkeypatch.setattr(Backbone, "log_probabilities_many", lambda _, requests: [torch.zeros(1) for _ in requests])
    video = film(tmp_path / "long.mp4", [(COLOURS[turn % 3], 2) for turn in range(5)])
    (reply,) = s3t.ask(video, "How often is it blue?", adapter=run)
    assert (reply.replied_by, reply.answer, reply.trace.count("\n00:")) == ("adapter", "2", 10)


def film_eight(folder):
    for number in range(8):
        story = [(COLOURS[(number + turn) % 3], 1) for turn in range(2 + number % 2)]
        film(folder / f"{number}.mp4", story, lamp=12 + 6 * number)
    return folder


def test_tune_judges_by_timelines_without_a_sheet(cli, model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    clips, out = film_eight(tmp_path / "clips"), tmp_path / "tuned"
    flags = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    command = ["tune", "--model", model, "--clips", clips, "--states", footage / "states.yaml", "--out", out, *flags]
    assert "Train timeline: 300 steps without labels, on 1 clip with" in cli(*command, "--dry-run").out
    assert not out.exists()
    assert "model-labelled" in cli(*command, "--steps", 2).out

    verdict = json.loads((out / "verdict.json").read_text())
    assert (verdict["recommended"], verdict["frames"], verdict["choice"]) == ("base", 4, "timeline at step 2")
    assert "model-labelled" in verdict["judged_by"] and "model-labelled" in (out / "report.html").read_text()
    trained_on = {clip.path.name for clip in load_pool(out / "training-clips.jsonl")}
    assert len(verdict["test_videos"]) == 6
    assert not trained_on & {*verdict["test_videos"], *verdict["validation_videos"]}
    records = lines(out / "test/base/records.jsonl")
    changes = {each["video"]: each["answer"] for each in records if each["task"] == "changes"}
    assert len(changes) > 2 and changes == {name: str(1 + int(name[0]) % 2) for name in changes}
    assert sum(each["task"] == "any change" for each in records) == 1, "its answer is always yes"
    assert verdict["no_video_baseline"] < 65

    asked = count_calls(monkeypatch, Backbone, "probabilities_many")
    cli(*command, "--steps", 2)
    assert asked == [] and json.loads((out / "verdict.json").read_text()) == verdict


def test_tune_takes_a_folder_with_examples_anywhere_and_says_what_has_changes(cli, model, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    clips = film_eight(tmp_path / "clips/hall").parent
    film(clips / "still.mp4", [("red", 2)])
    examples = [{"video": f"hall/{number}.mp4", "time": 0.5, "value": COLOURS[number % 3]} for number in range(8)]
    (tmp_path / "states.yaml").write_text(f"{STATES}  examples: {json.dumps(examples)}\n")
    common = ["--model", model, "--steps", 1, *(f"--set={key}={value}" for key, value in SMALL.items())]
    cli("tune", "--clips", clips, "--states", tmp_path / "states.yaml", "--out", tmp_path / "first", *common)

    command = ["tune", "--timelines", tmp_path / "first/timelines", "--out", tmp_path / "second", *common]
    forecast = cli(*command, "--dry-run").out
    assert "8 of 9 recordings have changes" in forecast and "hall/1.mp4: 2 changes" in forecast
    assert "with labels" in forecast and not (tmp_path / "second").exists()
    cli(*command)
    verdicts = [json.loads((tmp_path / out / "verdict.json").read_text()) for out in ("first", "second")]
    assert verdicts[0] == verdicts[1] and "you answered" in verdicts[0]["judged_by"]
    assert verdicts[0]["routing"]["own_rate"] == 0 and verdicts[0]["routing"]["other_rate"] == 1

    cli(*command, "--clips", clips.rename(tmp_path / "moved"))
    assert json.loads((tmp_path / "second/verdict.json").read_text()) == verdicts[1]


def test_tune_on_timelines_refuses_what_has_seen_its_held_out_footage(model, footage, train, tmp_path):
    clips = film_eight(tmp_path / "clips")
    s3t.track(clips, tmp_path / "tracked", model=model, states=footage / "states.yaml")
    for video in clips.iterdir():
        remux(video, tmp_path / f"copies/{video.stem}.mkv")
    run = train(tmp_path / "run", 1, clips=tmp_path / "copies")
    for base, start in ((model, run), (s3t.export(run, tmp_path / "export").folder, None)):
        with pytest.raises(s3t.S3TError, match="was trained on videos that would choose or test"):
            s3t.tune(base, out=tmp_path / "tuned", timelines=tmp_path / "tracked", settings={"lora.start_from": start})
    assert not (tmp_path / "tuned").exists()


def test_tune_stops_at_unsettled_timelines(cli, model, footage, tmp_path):
    s3t.track(film_eight(tmp_path / "clips"), tmp_path / "tracked", states=footage / "states.yaml")
    command = ["tune", "--model", model, "--timelines", tmp_path / "tracked", "--out", tmp_path / "tuned"]
    assert f"s3t review {tmp_path / 'tracked'}" in cli(*command, status=2).err
    assert not (tmp_path / "tuned").exists()


@pytest.fixture
def only_changes():
    kinds = list(KINDS)
    KINDS[:] = [CHANGES]
    yield
    KINDS[:] = kinds


def write_learner(folder):
    """A tiny model whose random layers don't drown the lamp's colour, so that learning to see it takes no luck."""
    file = tiny.write("smolvlm", folder, hidden_size=96, intermediate_size=128, head_dim=32) / "model.safetensors"
    tensors = load_file(file)
    for name, tensor in tensors.items():
        if re.search(r"position_embedding|vision_model\.encoder.*(out_proj|fc2)", name):
            tensor.zero_()
        elif re.search(r"connector|text_model.*(q|o|down)_proj", name):
            tensor.mul_(0.1)
    save_file(tensors, file, {"format": "pt"})
    return folder


@pytest.mark.slow
def test_a_tiny_model_learns_to_track_and_tune_recommends_it(only_changes, footage, tmp_path, monkeypatch):
    """Nothing is scripted but the teacher. A model this small can learn only one kind of question."""
    model = write_learner(tmp_path / "model")
    random = np.random.default_rng(0)
    for number in range(60):
        turns = np.cumsum([number // 4, *random.permutation([each < number % 4 for each in range(3)])])
        film(tmp_path / f"clips/{number}.mp4", [(COLOURS[turn % 2], 1) for turn in turns], lamp=56, room=number)
    settings = SMALL | {"lora.rank": 32, "optimizer.lr": 7e-4, "checkpoint_every": 2000, "student_frames": 2}
    settings |= {"timeline.questions": 1, "timeline.other_questions": 3, "timeline.real_share": 0}
    options = {"states": footage / "states.yaml", "steps": 2000, "frames": 4, "max_new_tokens": 4, "settings": settings}
    monkeypatch.setattr("s3t.tuning.routing.LEAST_OTHER_RATE", 0.8)  # it reads bytes, and confuses a few subjects
    verdict = s3t.tune(model, tmp_path / "clips", out=tmp_path / "tuned", **options)
    assert verdict.recommended == "adapter" and verdict.adapter_score > 90, [verdict.sentence, verdict.notes]
    assert verdict.two_ends["delta"] > 0 and (verdict.adapter / "README.md").exists()

    monkeypatch.setattr("s3t.tuning.routing.LEAST_OTHER_RATE", 1.01)
    verdict = s3t.tune(model, tmp_path / "clips", out=tmp_path / "tuned", **options)
    assert (verdict.recommended, verdict.reason) == ("base", "misrouted")


@pytest.mark.slow
def test_tune_holds_out_blocks_of_one_long_recording_with_a_pause(model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    video = tmp_path / "long.mkv"
    with av.open(video, "w") as container:
        stream = container.add_stream("libx264", FPS, width=64, height=64)
        for index, picture in enumerate(lamp_frames([("red", 1.5), ("blue", 1.5), ("green", 1)] * 14)):
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts = index + 7 * FPS * (index >= 20 * FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    options = {"states": footage / "states.yaml", "settings": SMALL | {"student_frames": 2}, "steps": 1}
    verdict = s3t.tune(model, video, out=tmp_path / "tuned", **options)
    tested = [record["clip"]["span"] for record in lines(tmp_path / "tuned/test/choice/records.jsonl")]
    trained = [clip.whereabouts() for clip in load_pool(tmp_path / "tuned/training-clips.jsonl")]
    assert verdict.split_by == "time" and trained and len(set(map(tuple, tested))) >= 6
    assert all(start >= own["end"] + 2 or end <= own["start"] - 2 for start, end in tested for own in trained)


def test_with_a_sheet_too_its_answers_judge(model, footage, tmp_path, monkeypatch):
    script_replies(monkeypatch, lambda _: "2")
    clips = film_eight(tmp_path / "clips")
    (clips / "sheet.csv").write_text("video,question,answer\n" + "".join(f"{n}.mp4,How many?,2\n" for n in range(8)))
    options = {"states": footage / "states.yaml", "settings": SMALL, "steps": 1}
    verdict = s3t.tune(model, clips, clips / "sheet.csv", tmp_path / "tuned", **options)
    assert (verdict.judged_by, verdict.choice) == ("the answers in the question file", "timeline at step 1")
    assert verdict.n == 6


def test_tune_says_what_it_lacks(cli, model, footage, tmp_path):
    command = ["tune", "--model", model, "--clips", footage / "clips", "--out", tmp_path / "tuned"]
    states = ["--states", footage / "states.yaml"]
    assert "--states FILE to teach" in cli(*command, status=2).err
    assert "too little footage" in cli(*command, *states, status=2).err
    assert "needs a question file" in cli(*command, *states, "--recipes", "supervised", status=2).err
    assert not (tmp_path / "tuned").exists()


@pytest.mark.slow
def test_the_demo_shows_timelines_and_ends_in_a_verdict(cli, model, tmp_path, monkeypatch):
    def read_the_lamp(_, choices):
        pictures = [choice.reading.view.frames()[0].astype(int) for choice in choices]
        odds = [np.exp((each - each.mean(-1, keepdims=True)).max((0, 1)) / 20) for each in pictures]
        return [dict(zip(("red", "green", "blue"), each / each.sum(), strict=True)) for each in odds]

    monkeypatch.setattr(Backbone, "probabilities_many", read_the_lamp)
    monkeypatch.setattr("s3t.evaluation.answering._complete_answers", lambda _, asked: ["no"] * len(asked))
    monkeypatch.setattr(demonstration, "LAMP_CLIPS", 8)
    monkeypatch.setitem(demonstration.LAMP_SCENES, "size", 64)
    script_replies(monkeypatch, lambda _: "2")
    printed = cli("demo", "--model", model, "--steps", 1, "--out", tmp_path)
    assert re.search(r"000000.mp4: \d changes?: (red|green|blue) → ", printed.err)
    assert "Keep the base model" in printed.out and "two end frames" in printed.out
    assert "two end frames" in (tmp_path / "report.html").read_text() and (tmp_path / "timelines/report.html").exists()
