"""Runs Python on a simulated card: `python -m tests.simulated_gpu --sm 75 -- -m s3t train ...`"""

import argparse
import os
import sys

from tests.simulated_gpu.launch import ARCHITECTURES, environment

parser = argparse.ArgumentParser(prog="python -m tests.simulated_gpu", description=__doc__)
parser.add_argument("--sm", type=int, choices=ARCHITECTURES, default=90, help="75 is a T4, 80 an A100, 90 an H100")
parser.add_argument("--gb", type=float, default=80, help="the card's memory")
parser.add_argument("--no-values", action="store_true", help="kernels do nothing, and the compiler runs")
parser.add_argument("python_arguments", nargs="+")
options = parser.parse_args()

variables = environment(options.sm, options.gb, values=not options.no_values)
os.execve(sys.executable, [sys.executable, *options.python_arguments], variables)
