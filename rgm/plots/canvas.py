"""The figure that a plot is drawn on, and writing it to a file."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rgm.errors import RgmError
from rgm.files import replacing

FORMATS = (".png", ".svg", ".pdf")
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}


class _Figure(Figure):
    """A figure that a notebook shows. matplotlib's own are shown only once pyplot has drawn something."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


@contextmanager
def canvas(output: Path | None) -> Iterator[Figure]:
    """Give a figure whose text is never read as TeX, and write it to any `output` once the whole picture is drawn."""
    if output and output.suffix.lower() not in FORMATS:
        raise RgmError(f"--output must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}, but is {output}")
    with matplotlib.rc_context(_STYLE):
        figure = _Figure(layout="constrained", dpi=120)
        yield figure
    if output:
        picture = rendered(figure, output.suffix[1:].lower())
        with replacing(output) as fresh:
            fresh.write_bytes(picture)


def rendered(figure: Figure, format: str) -> bytes:
    """A figure as the content of a file of this format."""
    picture = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        figure.savefig(picture, format=format)
    lacking = "the font lacks some of the characters. Choose another with font.family in a matplotlibrc file."
    for message in dict.fromkeys(lacking if "Glyph" in str(each.message) else str(each.message) for each in caught):
        logging.getLogger("rgm").warning(message)
    return picture.getvalue()
