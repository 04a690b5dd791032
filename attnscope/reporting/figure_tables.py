"""A step's tables of means, as part of a page."""

from markupsafe import Markup

from attnscope.drawing.split_images import SplitImages
from attnscope.reporting import summaries
from attnscope.reporting.markup import parts
from attnscope.schema.capture import Capture
from attnscope.schema.predictions import Predictions


def of(captures: dict[str, Capture], predictions: dict[str, Predictions]) -> Markup:
    """The first table has every split. The others are of the first capture, and say so."""
    means, *others = (parts.table(*table) for table in summaries.tables(captures, predictions))
    first = SplitImages(next(iter(captures.values())))
    return Markup().join([means, *([parts.aside(f"On {first.mapped_extent()}:")] if others else []), *others])
