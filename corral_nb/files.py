"""Where the package keeps things."""

from __future__ import annotations

import os
from pathlib import Path


def bundled(name: str) -> Path:
    """The `notebooks` or `tasks` folder: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def cache(name: str) -> Path:
    import platformdirs

    folder = Path(os.environ.get("CORRAL_NB_CACHE") or platformdirs.user_cache_dir("corral_nb")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
