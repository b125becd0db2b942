"""One file for each benchmark: its rows, prompt, extraction and score."""

from contextlib import suppress
from pathlib import Path

from s3t.benchmarks.base import Benchmark
from s3t.benchmarks.custom import Custom
from s3t.benchmarks.mmvu import Mmvu
from s3t.benchmarks.mvbench import MvBench
from s3t.benchmarks.tempcompass import TempCompass
from s3t.benchmarks.vetbench import VetBench
from s3t.benchmarks.vstat import StateGen, Vstat
from s3t.messages import S3TError, choose
from s3t.questions.question import Question
from s3t.storage.text import read_json

__all__ = ["BENCHMARKS", "Benchmark", "Question", "benchmark_of_file", "find_benchmark"]

BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark
    for benchmark in (StateGen(), Vstat(), MvBench(), TempCompass(), Mmvu(), VetBench(), Custom())
}


def find_benchmark(name: str) -> Benchmark:
    return choose("benchmark", name, BENCHMARKS)


def benchmark_of_file(path: Path) -> Benchmark:
    """Choose `stategen` for a file or folder in StateGen's and VSTAT's layout, and `custom` for any other."""
    file = path / "questions.json" if path.is_dir() else path
    if file.suffix.lower() == ".json" and file.is_file():
        with suppress(S3TError):  # the reader of `custom` takes more kinds of JSON, and explains what it can't
            stored = read_json(file)
            if isinstance(stored, dict) and isinstance(stored.get("data"), dict):
                return BENCHMARKS["stategen"]
    return BENCHMARKS["custom"]
