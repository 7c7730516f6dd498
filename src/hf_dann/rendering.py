"""The Jinja environment. All values are escaped, except the output of other templates."""

import re
import unicodedata
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

INVALID_MARKUP_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def detect_text_direction(text: str) -> str:
    """Return the direction of the majority of letters in `text`, `rtl` or `ltr`.

    Browsers use the first letter's direction, but an Arabic post often starts with a Latin name.
    """
    bidi_class_counts = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if bidi_class_counts["R"] + bidi_class_counts["AL"] > bidi_class_counts["L"] else "ltr"


ENVIRONMENT = Environment(
    loader=PackageLoader("hf_dann"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
ENVIRONMENT.filters.update(direction=detect_text_direction, percent="{:.1%}".format, number="{:,}".format)


def render_template(template: str, **values: object) -> Markup:
    """Render `template` with `values`, replacing characters that are invalid in HTML and SVG with U+FFFD."""
    return Markup(INVALID_MARKUP_CHARACTERS.sub("\ufffd", ENVIRONMENT.get_template(template).render(values)))
