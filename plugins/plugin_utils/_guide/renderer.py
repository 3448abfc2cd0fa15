"""Renders the guide as Markdown with an SVG diagram and as one HTML page, and the users' SSH configuration."""

import base64
import io
import re
import shlex
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined, TemplateError, select_autoescape
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from .._config.text_files import read_text_bytes
from .._feature_api.templates import ROLES_DIRECTORY
from .._features.guide import ssh_routes
from .._features.guide.config import CHAPTERS
from . import diagram
from .context import GuideContext, GuideError

_DIAGRAM_FILE_NAME = "way-in.svg"


def render_guide(context: GuideContext) -> dict[str, str]:
    """Return the content of each file of the guide for `context`, by file name."""
    environment = _build_jinja_environment(context)
    downloads = ssh_routes.render_ssh_client_files(context.access, context.ways)
    try:
        svg = environment.get_template(f"{_DIAGRAM_FILE_NAME}.j2").render(
            diagram=diagram.compute_layout(context), width=diagram.BOX_WIDTH, height=diagram.BOX_HEIGHT
        )
        chapters = (_close_code_fence(chapter.strip()) for chapter in _render_chapters(context, environment))
        markdown = "\n\n".join(filter(None, chapters)) + "\n"
        html = _render_html_page(context, environment, markdown, svg, downloads)
        markdown = _add_fence_labels(markdown, environment)
    except TemplateError as error:
        frames = reversed(traceback.extract_tb(error.__traceback__))  # Jinja gives each template a frame
        locations = (f"{frame.filename}, line {frame.lineno}" for frame in frames if not frame.filename.endswith(".py"))
        message = f"{next(locations, 'A template of the guide')}: {str(error).rstrip('.')}."
        raise GuideError(f"{message} Correct it, or remove it from gpufleet_guide.templates.") from error
    return {"guide.md": markdown, "guide.html": html, _DIAGRAM_FILE_NAME: svg, **downloads}


def escape_markdown(value: object) -> str:
    """Return `value` on one line, with its Markdown syntax escaped."""
    return re.sub(r"[\\`*\[\]<>|#&~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))


def _read_text_file(path: Path) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_text_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise GuideError(f"{path} is not UTF-8 text. Save it with that encoding.") from error
    except ValueError as error:
        raise GuideError(str(error)) from error


def _build_jinja_environment(context: GuideContext) -> Environment:
    def load_template(name: str) -> tuple[str, str, None] | None:
        directories = (context.guide.templates, ROLES_DIRECTORY / "guide/templates")
        paths = (Path(directory, name) for directory in directories if directory)
        return next(((_read_text_file(path), str(path), None) for path in paths if path.is_file()), None)

    environment = Environment(
        loader=FunctionLoader(load_template),
        autoescape=select_autoescape(("html.j2", "svg.j2")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"md": escape_markdown, "sh": shlex.quote}
    environment.globals["site"] = context
    return environment


def _render_chapters(context: GuideContext, environment: Environment) -> Iterator[str]:
    for chapter in CHAPTERS:
        yield re.sub(r"\n{3,}", "\n\n", environment.get_template(f"chapters/{chapter}.md.j2").render())
        section_files = (section.file for section in context.guide.sections if section.after == chapter)
        yield from (_read_text_file(Path(file)) for file in section_files)


def _close_code_fence(chapter: str) -> str:
    """Close a code fence that is open at the end of `chapter`. It would otherwise include the following chapters."""
    last_token = MarkdownIt("js-default").parse(f"{chapter}\n\nnext")[-1]
    return f"{chapter}\n{last_token.markup}" if last_token.type == "fence" else chapter


def _render_fence_label(fence: Token, environment: Environment) -> str:
    match = re.search(r"\bon=(\S+)", fence.info)
    return environment.get_template("place.j2").render(place=match[1]) if match else ""


def _add_fence_labels(markdown: str, environment: Environment) -> str:
    """Insert a label above each code block in `markdown` that has `on=`, since wikis do not show the info string."""
    lines = markdown.split("\n")
    for token in MarkdownIt("js-default").parse(markdown):
        if (
            token.type == "fence"
            and token.map
            and not token.level
            and (label := _render_fence_label(token, environment))
        ):
            lines[token.map[0]] = f"*{escape_markdown(label)}:*\n\n{lines[token.map[0]]}"
    return "\n".join(lines)


def _render_html_page(
    context: GuideContext, environment: Environment, markdown: str, svg: str, downloads: Mapping[str, str]
) -> str:
    """Render `markdown` as a self-contained page that embeds `svg` and `downloads`. Raw HTML is escaped."""
    parser = MarkdownIt("js-default")
    tokens = parser.parse(markdown)
    block_template = environment.get_template("block.html.j2")

    def render_fence(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        return block_template.render(code=tokens[index].content, label=_render_fence_label(tokens[index], environment))

    def render_image(renderer: Any, tokens: Sequence[Token], index: int, *arguments: Any) -> str:
        if tokens[index].attrs["src"] == _DIAGRAM_FILE_NAME:
            return svg
        return str(renderer.image(tokens, index, *arguments))

    parser.add_render_rule("fence", render_fence)
    parser.add_render_rule("image", render_image)
    headings = list(_add_heading_anchors(tokens))
    _insert_data_urls(tokens, downloads)
    body = Markup(parser.renderer.render(tokens, parser.options, {}))
    return environment.get_template("page.html.j2").render(body=body, headings=headings)


def _add_heading_anchors(tokens: Sequence[Token]) -> Iterator[tuple[str, str, str]]:
    """Set an id on each heading in `tokens`, and yield its tag, id and text. Duplicates are numbered as on GitHub."""
    slug_counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children or ())
            slug = re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
            token.attrs["id"] = anchor = f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
            slug_counts[slug] += 1
            yield token.tag, anchor, title


def _insert_data_urls(tokens: Sequence[Token], downloads: Mapping[str, str]) -> None:
    for link in (child for token in tokens for child in token.children or () if child.type == "link_open"):
        if (name := str(link.attrs["href"])) in downloads:
            data = base64.b64encode(downloads[name].encode()).decode()
            link.attrs |= {"href": f"data:application/octet-stream;base64,{data}", "download": name}
