"""The workbench: preview, launcher and explorer in three tabs."""

from __future__ import annotations

import pandas as pd

from corral_nb.reporting.results import Results
from corral_nb.study.study import Study
from corral_nb.widgets.explorer import Explorer
from corral_nb.widgets.launcher import Launcher
from corral_nb.widgets.markup import render
from corral_nb.widgets.preview import Preview, starting_level
from corral_nb.widgets.view import View

TABS = ("Preview", "Launch", "Explore")


class Workbench(View):
    """Made by `cn.workbench`. Its tabs are `preview`, `launcher` and `explorer`."""

    def __init__(self, study: Study, tab: str = "preview") -> None:
        if tab.title() not in TABS:
            raise ValueError(f"No tab {tab!r}. Choose from: {', '.join(TABS).lower()}.")
        self.explorer = Explorer(Results(pd.DataFrame(columns=["task", "level", "score"])))
        self.launcher = Launcher(study, self.explorer.follow)
        self.preview = Preview(study.suite, starting_level(study), study.formats[0], self.launcher)
        self._given = study
        super().__init__({}, self.preview, self.launcher, self.explorer)
        self.add_class("cn-workbench")
        with self.drawing():
            self.screen.choice = TABS.index(tab.title())

    @property
    def study(self) -> Study:
        return self.launcher.study

    @property
    def results(self) -> Results:
        return self.launcher.results

    def html(self) -> str:
        return render("workbench", tabs=TABS, study=self._given)

    def still_html(self) -> str:
        stills = dict(zip(TABS, (view.still() for view in (self.preview, self.launcher, self.explorer)), strict=True))
        return render("still/workbench", stills=stills, chosen=self.screen.choice)


def workbench(study: Study, *, tab: str = "preview") -> Workbench:
    """Preview, launch, watch and inspect a study. `.study` and `.results` follow what is clicked.

    Args:
        tab: The one that is open at first: "preview", "launch" or "explore".
    """
    return Workbench(study, tab)
