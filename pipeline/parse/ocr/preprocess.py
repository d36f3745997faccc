"""Removes shading and ruled lines from a picture, because tesseract skips table cells that have them."""

import io

import numpy as np
from PIL import Image, ImageFilter

_MIN_LENGTH, _MAX_WIDTH = 100, 5  # Pixels. A dark line this long and this thin is not part of a letter.


def prepare(picture: bytes) -> tuple[bytes, bool]:
    """Returns the cleaned picture, and whether it had the vertical lines of a table."""
    image = Image.open(io.BytesIO(picture)).convert("L")
    # The background is the lightest shade nearby. A dark one is left dark, to keep the light text on it.
    small = image.resize((image.width // 4 + 1, image.height // 4 + 1), Image.Resampling.BOX)
    paper = small.filter(ImageFilter.MaxFilter(7)).filter(ImageFilter.MinFilter(7)).resize(image.size)
    shade = np.asarray(paper)
    pixels = np.asarray(image, np.uint16) * 255 // np.where(shade < 110, np.uint8(255), shade)
    grey = pixels.clip(0, 255).astype(np.uint8)
    dark = grey < 160
    vertical = set()
    for view, ink in ((grey, dark), (grey.T, dark.T)):
        edges = np.diff(ink, prepend=False, append=False)
        rows, columns = np.nonzero(edges)
        rows, starts, ends = rows[::2], columns[::2], columns[1::2]
        long = ends - starts >= _MIN_LENGTH
        for row, start, end in zip(rows[long], starts[long], ends[long], strict=True):
            beside = [max(row - _MAX_WIDTH, 0), min(row + _MAX_WIDTH, len(ink) - 1)]
            if ink[beside, start:end].mean(axis=1).max() < 0.5:
                view[max(row - 1, 0) : row + 2, start:end] = 255
                if view is not grey:
                    vertical.add(row // _MIN_LENGTH)
    Image.fromarray(grey).save(saved := io.BytesIO(), "PPM")
    return saved.getvalue(), len(vertical) > 2
