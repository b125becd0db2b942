"""Reading the HTML that reports write."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.headings = [], "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
        if self.tags and self.tags[-1][0] in ("h1", "h2") and data.strip():
            self.headings.append(data)

    def pictures(self):
        return [attributes["alt"] for tag, attributes in self.tags if tag == "img"]
