"""MkDocs hooks that make a site of pages which are written to be read on GitHub."""

import json
import logging
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks")  # With --strict, a warning here fails the build.
ROOT = Path(__file__).parent.parent
# An item of api.md: a name, a link to its source, and after a colon its public members.
API_ENTRY = re.compile(r"(?m)^- \[`(?P<name>[\w.]+)`\]\(\.\./(?P<module>[\w/]+)\.py\)(?P<members>.*(?:\n  .+)*)")


def on_files(files: Files, config: Any) -> Files:
    """Add what pages link to outside docs/. The README becomes the home page, and a notebook a download."""
    outside = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *ROOT.glob("notebooks/*.ipynb")]
    for path in outside:
        files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    if page.file.src_uri == "api.md":
        markdown = API_ENTRY.sub(_docstring_directive, markdown)
    # In the site, docs/ and the project's root are one folder.
    return markdown.replace("](../", "](").replace("](docs/", "](")


def on_page_content(html: str, page: Page, **_: Any) -> None:
    """mkdocstrings skips a member that it cannot find, such as one that was renamed, and says nothing."""
    if page.file.src_uri == "api.md":
        for entry in API_ENTRY.finditer(page.file.content_string):
            for member in _members(entry):
                if f'id="{_path(entry)}.{member}"' not in html:
                    log.warning("api.md lists %s.%s, which is not in the source.", entry["name"], member)


def _path(entry: re.Match[str]) -> str:
    return f"{entry['module'].replace('/', '.')}.{entry['name'].rpartition('.')[2]}"


def _members(entry: re.Match[str]) -> list[str]:
    return re.findall(r"`(\w+)`", entry["members"])


def _docstring_directive(entry: re.Match[str]) -> str:
    """What tells mkdocstrings to show this object, with the listed members and no others."""
    options = {
        "heading": entry["name"],
        "toc_label": entry["name"],
        "members": _members(entry),
        "merge_init_into_class": entry["name"].startswith("cn."),  # Users never construct the other classes.
    }
    return f"::: {_path(entry)}\n    options: {json.dumps(options)}\n"
