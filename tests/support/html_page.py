"""A report, as its elements, texts and pictures."""

import base64
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from PIL import Image


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, attribute):
        return [element[attribute] for _, element in self.elements if attribute in element]

    def images(self):
        encoded = (base64.b64decode(source.partition(",")[2]) for source in self.values("src"))
        return [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in encoded]
