"""Writing an HTML page that works offline. Whatever goes into a template is escaped."""

import base64
import functools
import io
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import jinja2
from PIL import Image

from jaxsct.io.atomic import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture(NamedTuple):
    title: str
    caption: str
    source: str
    """The picture itself, as a data URL."""

    @classmethod
    def of(cls, drawing: "Image.Image | Figure | str", title: str, caption: str) -> Self:
        """Slices stay small as JPEG. A chart stays sharp as SVG, which it may be already."""
        buffer, kind = io.BytesIO(), "svg+xml"
        if isinstance(drawing, Image.Image):
            drawing.save(buffer, kind := "jpeg", quality=90, subsampling=0)
        elif isinstance(drawing, str):
            buffer.write(drawing.encode())
        else:
            from matplotlib import rc_context

            with rc_context({"svg.fonttype": "none"}):
                drawing.savefig(buffer, format="svg")
        return cls(title, caption, f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}")


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("jaxsct.report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(template: str, **context: object) -> str:
    return _environment().get_template(template).render(version=version("jaxsct"), **context)


def write_page(path: Path, page: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
