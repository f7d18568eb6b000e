"""One self-contained HTML page that compares ways of planning."""

import base64
from collections.abc import Mapping

from lissom.evaluation.latency import Latency
from lissom.evaluation.results import Evaluation
from lissom.folder.manifest import Manifest
from lissom.report.templates import render_template


def render_page(
    manifest: Manifest, evaluations: Mapping[str, Evaluation], latency: Latency, webm: bytes
) -> str:
    return fill("page.html", webm, manifest=manifest, evaluations=evaluations, latency=latency)


def fill(template: str, webm: bytes, **values: object) -> str:
    """A page of this folder, with its video inside it and all text escaped."""
    return render_template(template, video=base64.b64encode(webm).decode(), **values)
