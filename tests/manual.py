"""The pages of the manual."""

from pathlib import Path

ROOT = Path(__file__).parent.parent


def doc(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")
