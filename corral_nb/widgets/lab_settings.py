"""Have JupyterLab save the views with their notebook."""

from __future__ import annotations

import os

from corral_nb.widgets.markup import ASSETS


def save_views_by_default() -> None:
    """Turn `saveState` on for the JupyterLab that this process starts. It writes no file, and a user's value wins."""
    folders = [os.environ.get("JUPYTER_CONFIG_PATH"), str(ASSETS / "jupyter")]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, folders))
