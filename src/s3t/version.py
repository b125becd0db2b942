"""The version that runs and evaluations record."""

VERSION = "0.1.0"
