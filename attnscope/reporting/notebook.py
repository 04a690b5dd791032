"""How a capture, a run and a diagnosis display themselves in a notebook."""

from markupsafe import Markup

from attnscope import plots
from attnscope.diagnosis import diagnose
from attnscope.drawing.split_images import SplitImages
from attnscope.reporting import questions, report, summaries
from attnscope.reporting.markup import parts
from attnscope.schema.capture import Capture
from attnscope.schema.findings import Diagnosis
from attnscope.store.reader import Run


def to_html(shown: Capture | Diagnosis | Run) -> str:
    if isinstance(shown, Capture):
        tables = report.tables({shown.split: shown}, {shown.split: shown.predictions} if shown.predictions else {})
        images = SplitImages(shown, shown.predictions)
        return parts.style() + tables + report.gallery(images, images.examples(6))
    if isinstance(shown, Diagnosis):
        return parts.style() + questions.card(shown) + questions.findings(shown) + questions.next_steps(shown)
    heading = Markup("<p>{}: {}</p>").format(shown.path.name, summaries.description(shown))
    if not shown.steps:
        return heading
    body = report.figure(plots.curves(shown), "Curves") if len(shown.steps) > 1 else to_html(shown.load())
    return heading + to_html(diagnose(shown)) + body
