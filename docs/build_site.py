"""Build the manual as a site in site/, from pages that are written to be read on GitHub. A broken link fails it."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# An item of api.md: a name, a link to its source, and after a colon its public members.
API_ENTRY = re.compile(r"(?m)^- \[`(?P<name>[\w.]+)`\]\(\.\./(?P<module>[\w/]+)\.py\)(?P<members>.*(?:\n  .+)*)")


def build() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _gather_pages(folder / "docs")
        shutil.copy(ROOT / "docs/site.yml", folder / "mkdocs.yml")
        (folder / "corral_nb").symlink_to(ROOT / "corral_nb")  # For the docstrings.
        subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=folder, check=True)
        shutil.rmtree(ROOT / "site", ignore_errors=True)
        shutil.move(folder / "site", ROOT / "site")
    _require_every_member()


def _gather_pages(pages: Path) -> None:
    """In the site, docs/ and the project's root are one folder. The README is the home page."""
    shutil.copytree(ROOT / "docs", pages, ignore=shutil.ignore_patterns("*.py", "*.yml", "__pycache__"))
    (pages / "notebooks").mkdir()
    for path in [*ROOT.glob("*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        shutil.copy(path, pages / path.relative_to(ROOT))
    for page in pages.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        if page.name == "api.md":
            text = API_ENTRY.sub(_docstring_directive, text)
        page.write_text(text.replace("](../", "](").replace("](docs/", "]("), encoding="utf-8")


def _require_every_member() -> None:
    """mkdocstrings skips a member that it cannot find, such as one that was renamed, and says nothing."""
    html = (ROOT / "site/api.html").read_text(encoding="utf-8")
    for entry in API_ENTRY.finditer((ROOT / "docs/api.md").read_text(encoding="utf-8")):
        for member in _members(entry):
            if f'id="{_path(entry)}.{member}"' not in html:
                sys.exit(f"api.md lists {entry['name']}.{member}, which is not in the source.")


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


if __name__ == "__main__":
    build()
