"""Self-contained HTML pages: templates that escape all text, and plots as embedded SVG."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from surefoot.common.atomic_writes import write_atomically
from surefoot.common.paths import PathLike
from surefoot.common.storage import Record

# These override the user's settings, so that names are not parsed as TeX and use the browser's fonts.
PLAIN_TEXT_STYLE: Record = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "surefoot"}


def write_page(path: PathLike, force: bool, template_path: str, **variables: object) -> None:
    """Render the template at `template_path`, which is relative to the package `surefoot`, to `path`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("surefoot", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = templates.get_template(template_path).render(variables)
    with write_atomically(path, force) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Apply Matplotlib's defaults and `PLAIN_TEXT_STYLE` to the figures that the block draws and encodes."""
    with matplotlib.style.context(["default", PLAIN_TEXT_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def encode_svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
