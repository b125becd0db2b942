"""Choosing a soup's strength by count error on held-out StateGen clips (App. D)."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from s3t.adapters.adapter import Adapter
from s3t.adapters.loading import base_of, load_adapter, settings_mismatches
from s3t.adapters.soups import mix
from s3t.analysis.probing import reported_count
from s3t.backbones.hardware import memory_advice
from s3t.engine.loading import load_engine
from s3t.messages import S3TError, listing, log
from s3t.method.distillation.probes import state_probe
from s3t.method.distillation.settings import DistillationSettings
from s3t.progress import with_progress
from s3t.settings import Model
from s3t.stategen.scene import scene_of
from s3t.storage.files import StrPath
from s3t.storage.folders import lock_folder
from s3t.video import load_pool, uniform_view
from s3t.video.footage import TrainedFootage

STRENGTHS = (1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.7)  # Table A3's


@memory_advice()
def select_soup(
    adapters: Sequence[StrPath],
    out: StrPath,
    generated: StrPath,
    *,
    model: Model | None = None,
    strengths: Sequence[float] = STRENGTHS,
    naive: bool = False,
) -> Adapter:
    """Write the soup with the lowest mean count error; the weaker one on a tie. Its origin lists every error."""
    ingredients = [load_adapter(source) for source in adapters]
    clips = load_pool(generated)
    plain = mix(ingredients, 1.0, naive=naive)
    trained_on = TrainedFootage.in_origins(plain.origin)
    if seen := [clip.name for clip in clips if trained_on.shares_a_recording_with(clip)]:
        raise S3TError(f"These clips were trained on. Generate others from unused seeds to select on.{listing(seen)}")
    if not all("clips" in ingredient.origin for ingredient in ingredients):
        log.warning("An adapter doesn't say what it was trained on, so these clips can't be checked against it.")
    true_counts = [len(scene.state(scene.last_frame)) for scene in map(scene_of, clips)]
    paper = DistillationSettings()
    views = [uniform_view(clip, plain.origin.get("frames", paper.student_frames)) for clip in clips]

    with lock_folder(Path(out), "soup") as folder:
        settings = base_of(plain, model)
        backbone = load_engine(settings)
        settings_mismatches(plain, settings, backbone.facts["weights"])
        errors = {}
        for strength in sorted(strengths):
            backbone.use(mix(ingredients, strength, naive=naive))
            counts = []
            for view in with_progress(views, f"Strength {strength}", len(views)):
                reply = backbone.reply(backbone.prefill(view), state_probe(paper), paper.max_answer_tokens)
                counts.append(reported_count(reply))
            errors[strength] = fmean(abs(count - true) for count, true in zip(counts, true_counts, strict=True))
        best = mix(ingredients, min(errors, key=errors.__getitem__), naive=naive)
        best.origin["soup"]["count_errors"] = {str(strength): error for strength, error in errors.items()}
        best.save(folder.resolve())
    return best
