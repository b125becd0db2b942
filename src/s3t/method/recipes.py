"""Named presets. A recipe is a YAML file of settings; the shipped ones lie in their methods' folders."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from s3t.messages import S3TError, choose, log
from s3t.schema import merge, read_yaml
from s3t.storage.files import Json, StrPath
from s3t.storage.formats import Positive, Stored
from s3t.storage.text import check_version

RETIRED = ("ledger", "ledger-true-counts")
SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*/recipes/*.yaml"))}


class RunConfig(Stored):
    """A run's `config.yaml`."""

    version = 1
    remedy = "The command that started the run writes it again."
    model: str
    recipe: str
    method: str
    steps: Positive
    seed: int
    student_frames: Positive
    teacher_frames: Positive = 1


@dataclass(frozen=True)
class Recipe:
    """A named set of settings, with those of the recipe that it extends."""

    name: str
    description: str
    paper_row: str
    settings: Json
    supervised: bool = False
    """Whether its file says that it reads labels. A run asks its method, which takes PyTorch to import."""


def find_yaml(kind: str, source: StrPath, shipped: dict[str, Path], beside: Path = Path()) -> Path:
    """A shipped file by its name, or the user's own by its path."""
    is_path = (beside / source).is_file() or Path(source).suffix.lower() in (".yaml", ".yml")
    return beside / source if is_path and str(source) not in shipped else choose(kind, str(source), shipped)


def load_recipe(source: StrPath, _extended_by: tuple[Path, ...] = ()) -> Recipe:
    """Load a shipped recipe by its name, or a YAML file. A run's `config.yaml` is a recipe too."""
    _check_not_retired(str(source))
    path = find_yaml("recipe", source, SHIPPED, _extended_by[-1].parent if _extended_by else Path()).resolve()
    if path in _extended_by:
        raise S3TError(f"{path} extends itself. Remove one `extends`.")
    values = read_yaml(path)
    check_version({"format_version": values.pop("format_version", RunConfig.version)}, RunConfig.version, path)
    _check_not_retired(str(values.get("method")))
    values.pop("ledger", None)  # version 1 of a run's config.yaml has every method's settings
    announce_trust(values, path)
    description, row, parent = (values.pop(key, "") for key in ("description", "paper_row", "extends"))
    reads_labels = bool(values.pop("reads_labels", False))
    inherited = load_recipe(str(parent), (*_extended_by, path)).settings if parent else {}
    return Recipe(path.stem, str(description), str(row), merge(inherited, values), reads_labels)


def _check_not_retired(name: str) -> None:
    if name in RETIRED and not Path(name).is_file():
        raise S3TError(
            f"The recipe '{name}' is retired, so its runs can't begin or resume. Its adapters still work. To go on from"
            " one, train into a new folder with --recipe timeline --set states=FILE --set lora.start_from=RUN."
        )


def read_config(run: Path) -> Json:
    return RunConfig.check(read_yaml(run / "config.yaml"), run / "config.yaml")


def announce_trust(settings: Json, source: object) -> None:
    """Files get shared, so one that lets a checkpoint's code run says so before any has."""
    with suppress(ValidationError):  # a value that isn't true or false is refused later
        if TypeAdapter(bool).validate_python(settings.get("trust_remote_code", False)):
            log.warning("%s sets trust_remote_code, so code that comes with the model will be run.", source)


def list_recipes() -> list[Recipe]:
    """The shipped recipes, with the paper's first."""
    return sorted(map(load_recipe, SHIPPED), key=lambda recipe: (not recipe.name.startswith("paper"), recipe.name))
