"""Renders the roles' Jinja templates during planning, with filters that quote values for Tcl and the shell."""

import re
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

ROLES_DIRECTORY = Path(__file__).parents[3] / "roles"


def render_template(role: str, template: str, **values: Any) -> str:
    """Render `roles/<role>/templates/<template>.j2` with the variables `values`."""
    return _get_jinja_environment().get_template(f"{role}/templates/{template}.j2").render(values)


def render_text(text: str, **values: Any) -> str:
    """Render the template source `text` with the variables `values`."""
    return _get_jinja_environment().from_string(text).render(values)


def quote_for_tcl(text: object) -> str:
    """Return `text` as a double-quoted Tcl word in which no substitution occurs."""
    return '"' + re.sub(r'[\\"$\[\]{}]', r"\\\g<0>", str(text)).replace("\n", r"\n") + '"'


def quote_for_csh(text: str) -> str:
    """Return `text` as one word for a csh script, where single quotes do not stop history substitution."""
    return "'" + text.replace("'", r"'\''").replace("!", r"\!") + "'"


@cache
def _get_jinja_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(ROLES_DIRECTORY),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {"tcl": quote_for_tcl, "sh": lambda text: shlex.quote(str(text))}
    return environment
