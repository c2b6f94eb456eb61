"""Writing an HTML page that works offline. Whatever goes into a template is escaped."""

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure

from jaxsct.io.atomic import atomic_path


class Picture(NamedTuple):
    title: str
    caption: str
    source: str
    """The picture itself, as a data URL."""

    @classmethod
    def of(cls, figure: Figure, title: str, caption: str) -> Self:
        """Charts stay sharp as SVG, and slices small as JPEG."""
        buffer = io.BytesIO()
        if has_slices := any(axes.images for axes in figure.axes):
            figure.savefig(buffer, format="jpeg", dpi=120, pil_kwargs={"quality": 90, "subsampling": 0})
        else:
            with rc_context({"svg.fonttype": "none"}):
                figure.savefig(buffer, format="svg")
        kind = "jpeg" if has_slices else "svg+xml"
        return cls(title, caption, f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}")


def render(template: str, **context: object) -> str:
    loader = jinja2.PackageLoader("jaxsct.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template).render(version=version("jaxsct"), **context)


def write_page(path: Path, page: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
