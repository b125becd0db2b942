"""Reading the HTML that reports write, and writing it quickly."""

import io
from html.parser import HTMLParser

from PIL import Image


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.text = ""
        self.headings = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.tags and self.tags[-1][0] in ("h1", "h2") and data.strip():
            self.headings.append(data)

    def pictures(self):
        return [attributes["alt"] for tag, attributes in self.tags if tag == "img"]


def skip_drawing(monkeypatch):
    """Make every plot a single pixel. Drawing takes most of the time of a study's or a verdict's report."""
    pixel = io.BytesIO()
    Image.new("RGB", (1, 1)).save(pixel, "png")
    monkeypatch.setattr("s3t.reports.plots._png", lambda _: pixel.getvalue())
