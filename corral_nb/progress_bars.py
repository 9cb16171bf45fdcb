"""Progress bars, which stay out of logs."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from tqdm import tqdm


class _NotebookBar(tqdm):
    """A line of text that is updated in place. tqdm's own is a widget, which a saved notebook cannot show again."""

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        from IPython.display import display

        line = {"text/plain": str(self) if msg is None else msg}
        if self._output is None:
            self._output = display(line, raw=True, display_id=True)
        else:
            self._output.update(line, raw=True)


def progress_bar(total: int, description: str, *, unit: str = "trial", **options: Any) -> Any:
    """A bar in a notebook or on a terminal. A log gets none, and TQDM_DISABLE turns it off."""
    options |= {"total": total, "desc": description, "unit": unit}
    if os.environ.get("TQDM_DISABLE"):
        return tqdm(disable=True, **options)
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _NotebookBar(file=io.StringIO(), ascii=" ▌█", position=0, **options)
    return tqdm(disable=None, **options)
