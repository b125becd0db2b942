"""One file for each benchmark: its rows, prompt, extraction and score."""

from s3t.benchmarks.base import Benchmark, Question
from s3t.benchmarks.custom import Custom
from s3t.benchmarks.mmvu import Mmvu
from s3t.benchmarks.mvbench import MvBench
from s3t.benchmarks.tempcompass import TempCompass
from s3t.benchmarks.vetbench import VetBench
from s3t.benchmarks.vstat import StateGen, Vstat
from s3t.errors import choose

__all__ = ["BENCHMARKS", "Benchmark", "Question", "find_benchmark"]

BENCHMARKS: dict[str, Benchmark] = {
    benchmark.name: benchmark
    for benchmark in (StateGen(), Vstat(), MvBench(), TempCompass(), Mmvu(), VetBench(), Custom())
}


def find_benchmark(name: str) -> Benchmark:
    return choose("benchmark", name, BENCHMARKS)
