"""Progress bars, which stay out of logs."""

from __future__ import annotations

import os
from typing import Any


def progress_bar(total: int, description: str, *, unit: str = "trial", **options: Any) -> Any:
    """A bar in a notebook or on a terminal. A log gets none, and TQDM_DISABLE turns it off."""
    from tqdm.auto import tqdm

    is_off = bool(os.environ.get("TQDM_DISABLE"))
    return tqdm(total=total, desc=description, unit=unit, disable=True if is_off else None, **options)
