"""The workbench: preview, launcher and explorer in three tabs."""

from __future__ import annotations

from typing import Any

import ipywidgets as widgets

from corral_nb.analysis.results import Results
from corral_nb.study.study import Study
from corral_nb.widgets.explorer import Explorer
from corral_nb.widgets.launcher import Launcher
from corral_nb.widgets.preview import Preview
from corral_nb.widgets.view import View

_TITLES = ("Preview", "Launch", "Explore")


class Workbench(View):
    def __init__(self, study: Study) -> None:
        self.launcher = Launcher(study)
        self.preview = Preview(study.suite, "brief", study.formats[0], self.launcher.add_level)
        self.explorer = Explorer(self.results)
        # Buttons, since ipywidgets' tabs take no keyboard focus.
        tabs = widgets.ToggleButtons(options=_TITLES)
        stack = widgets.Stack([self.preview, self.launcher, self.explorer], selected_index=0)
        widgets.jsdlink((tabs, "index"), (stack, "selected_index"))
        tabs.observe(self._refresh_explorer, "value")
        super().__init__(tabs, stack)

    @property
    def study(self) -> Study:
        return self.launcher.study

    @property
    def results(self) -> Results:
        return self.launcher.results

    def _refresh_explorer(self, change: Any) -> None:
        if change["new"] == "Explore":
            self.explorer.show(self.results)

    def close(self) -> None:
        if hasattr(self, "launcher"):
            self.launcher.close()
        super().close()

    def static_html(self) -> str:
        parts = zip(_TITLES, (self.preview, self.launcher, self.explorer), strict=True)
        return "".join(
            f"<details{' open' * (view is self.launcher)}><summary>{title}</summary>{view.static_html()}</details>"
            for title, view in parts
        )


def workbench(study: Study) -> Workbench:
    """Preview, launch, watch and inspect a study. `.study` and `.results` follow what is clicked."""
    return Workbench(study)
