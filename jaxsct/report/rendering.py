"""Writing an HTML page that works offline. Whatever goes into a template is escaped."""

from importlib.metadata import version
from pathlib import Path

import jinja2

from jaxsct.io.atomic import atomic_path
from jaxsct.report.slices import palettes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("jaxsct.report"), autoescape=True, undefined=jinja2.StrictUndefined
)


def write_page(path: Path, template: str, **context: object) -> None:
    page = _TEMPLATES.get_template(template).render(version=version("jaxsct"), palettes=palettes(), **context)
    with atomic_path(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
