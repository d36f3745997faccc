"""Takes the shading and the rules off a picture: tesseract skips the table cells that have them."""

import io

import numpy as np
from PIL import Image, ImageFilter

_RULE = 100  # Pixels. A dark line at least this long,
_THIN = 5  # and thinner than this, is no letter.


def prepare(picture: bytes) -> tuple[bytes, bool]:
    """The plain picture, and whether it had the upright rules of a table."""
    image = Image.open(io.BytesIO(picture)).convert("L")
    # The paper is the lightest shade nearby. Dark paper is left dark, for the light type on it.
    small = image.resize((image.width // 4 + 1, image.height // 4 + 1), Image.Resampling.BOX)
    paper = small.filter(ImageFilter.MaxFilter(7)).filter(ImageFilter.MinFilter(7)).resize(image.size)
    shade = np.asarray(paper)
    pixels = np.asarray(image, np.uint16) * 255 // np.where(shade < 110, np.uint8(255), shade)
    grey = pixels.clip(0, 255).astype(np.uint8)
    dark = grey < 160
    upright = set()
    for view, ink in ((grey, dark), (grey.T, dark.T)):
        edges = np.diff(ink, prepend=False, append=False)
        rows, columns = np.nonzero(edges)
        rows, starts, ends = rows[::2], columns[::2], columns[1::2]
        long = ends - starts >= _RULE
        for row, start, end in zip(rows[long], starts[long], ends[long], strict=True):
            beside = [max(row - _THIN, 0), min(row + _THIN, len(ink) - 1)]
            if ink[beside, start:end].mean(axis=1).max() < 0.5:
                view[max(row - 1, 0) : row + 2, start:end] = 255
                if view is not grey:
                    upright.add(row // _RULE)
    Image.fromarray(grey).save(saved := io.BytesIO(), "PPM")
    return saved.getvalue(), len(upright) > 2
