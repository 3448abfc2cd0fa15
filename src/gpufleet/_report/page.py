"""Renders the report page. Values from hosts and the inventory are escaped, and only the page's own script can run."""

import base64
import hashlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from .._doctor import HostDiagnosis
from .fleet import CONDITIONS, FleetReport

_TEMPLATE_DIRECTORY = Path(__file__).parent


def render_report_page(
    hosts: Mapping[str, HostDiagnosis], now: datetime, *, exercised: bool, contacted: bool = True
) -> str:
    """Return the HTML page for `hosts`, dated `now`. `exercised` and `contacted` state how the hosts were examined."""
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _format_inline_code, "number": "{:,}".format}
    style, script = ((_TEMPLATE_DIRECTORY / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    return environment.get_template("page.html.j2").render(
        fleet=FleetReport(hosts, now.date()),
        now=now,
        conditions=CONDITIONS,
        exercised=exercised,
        contacted=contacted,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _format_inline_code(text: str) -> Markup:
    """Escape `text`, and wrap each span between backticks in a `code` element."""
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in pieces)
