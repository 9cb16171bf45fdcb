"""The heat map, with its slider: each tool's sentences, marked by their effects and struck out as the slider moves."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from corral_nb.ablating.ablation import Ablation
from corral_nb.ablating.ladder import Ladder
from corral_nb.ablating.units import noun_for
from corral_nb.credentials import redact
from corral_nb.improving.shortening import Shortening
from corral_nb.reporting.results import Results
from corral_nb.results.formatting import counted, dollars
from corral_nb.study.run import Run
from corral_nb.tools.levels import Variant
from corral_nb.widgets.heat_rows import Details, tool_rows
from corral_nb.widgets.markup import render
from corral_nb.widgets.pictures import curve_picture
from corral_nb.widgets.run_control import RunControl
from corral_nb.widgets.slider import Slider
from corral_nb.widgets.takeaway import FORMS, takeaway
from corral_nb.widgets.view import View

MOST_TOOLS_IN_STILL = 20  # Of those without a finding.

Found = Ablation | Shortening
Strikes = dict[tuple[str, str, str], bool]  # By a unit's tool, argument and text: whether it is struck out.


class Standing(NamedTuple):
    """Whether a text is the one that was tested."""

    tone: str  # "passed", "failed", "untested" or "start".
    title: str
    reason: str


BY_HAND = Standing("untested", "Not tested", "It was changed by hand.")


def ladder_of(found: Found) -> Ladder | None:
    return None if isinstance(found, Ablation) and not found.is_complete else found.ladder


def why_unfinished(run: Run) -> str:
    """Why a run that has ended fell short, with the server's own error. It is empty if the user stopped it."""
    results, progress = run.wait(), run.progress
    fault = next(filter(None, results.details["error"][results.trials["score"].isna()]), "")
    reasons = [
        f"It stopped: {progress.stopped_because}. {progress.cure}" if progress.stopped_because else "",
        f"{counted(progress.unscored, 'trial')} got no score. The first: {fault}" if fault else "",
        *(f"A stored trial could not be checked: {cause}" for cause in progress.failed_replays[:1]),
    ]
    return redact(" ".join(filter(None, reasons)))


def heat_map(found: Found) -> View:
    """What `cn.preview` shows of an ablation or a shortening."""
    return HeatMap(found) if ladder_of(found) else Unranked(found)


class Unranked(View):
    """Until the sentences are ranked there is only a verdict, and perhaps a price."""

    variant = None

    def __init__(self, found: Found) -> None:
        self.found = found
        super().__init__({})
        self.screen.html = self.html()

    def still_html(self) -> str:
        return self.found.verdict().html()

    def html(self) -> str:
        return f'<div class="cn-page">{self.still_html()}</div>'


class HeatMap(View):
    """`variant` is the text on the screen, or None if nothing is struck out.

    Args:
        found: What `cn.ablate` or `cn.improve(goal="tokens")` returned.
        on_add: Puts a variant in a study. Without it there is no "Add to study".

    Attributes:
        position: The slider's, as an index into `found.levels`.
        by_hand: By a unit's number, whether a click struck it out or kept it. That holds wherever the slider is.
        selected: The number of the unit whose trials are shown.
    """

    def __init__(self, found: Found, on_add: Callable[[Variant], None] | None = None) -> None:
        ladder = ladder_of(found)
        assert ladder
        self.found, self._ladder, self._on_add = found, ladder, on_add
        self._verdict, self._tools = found.verdict(), tool_rows(ladder)
        self._rows = {row.number: row for tool in self._tools for row in tool.units}
        self._tokens = cache(ladder.tokens)
        self._details = cache(lambda unit: Details(ladder.measurement, self._rows[unit]))
        is_adopted = isinstance(found, Shortening) and found.decision == "adopt"
        self.position = ladder.tested if is_adopted and ladder.tested is not None else len(ladder.rungs) - 1
        self.by_hand: dict[int, bool] = {}
        self.selected = max(self._tools[0].units, key=lambda row: row.strength).number
        self._first_struck = self.struck
        self._message = ""  # The browser's name for the last choice that it sent.
        self._form = ""  # In which the text is shown to take away.
        self._added: dict[frozenset[int], Variant] = {}
        self._control = RunControl(self, ladder.measurement.plan.source, self._show_end)
        self._curve: Results | None = None  # Of all the levels.
        self._curve_price = self._curve_picture = ""
        super().__init__(
            {
                "show": self._show,
                "next_example": lambda: self._details(self.selected).next_example(),
                "take": lambda form: setattr(self, "_form", "" if form == self._form else form),
                "add": self._add,
                "start": self._run_curve,
                "stop": self._control.stop,
            },
            self._control.log,
        )
        with self.drawing():
            self._read_curve()

    @property
    def struck(self) -> frozenset[int]:
        """The numbers of the units that the slider or a click has struck out."""
        cut = self._ladder.rungs[self.position].cut
        return frozenset(unit for unit in self._rows if self.by_hand.get(unit, unit in cut))

    @property
    def variant(self) -> Variant | None:
        return self._variant() if self.struck else None

    def _variant(self, name: str = "") -> Variant:
        if (position := self._position_of_text()) is not None and not name:
            return self._ladder.rungs[position].level
        return self._ladder.variant(self.struck, name=name or self._name_by_hand())

    def _position_of_text(self) -> int | None:
        cuts = [rung.cut for rung in self._ladder.rungs]
        return cuts.index(self.struck) if self.struck in cuts else None

    def _name_by_hand(self) -> str:
        struck = self.struck
        name = self._ladder.measurement.plan.parts.name_without(len(struck))
        others = {*self._added, *(rung.cut for rung in self._ladder.rungs)} - {struck}
        alike = sum(len(other) == len(struck) for other in others)
        return f"{name} ({alike + 1})" if alike else name

    def strikes(self) -> Strikes:
        """For `strike_again`. There are none if the user has changed nothing."""
        struck = self.struck
        if struck == self._first_struck and not self.by_hand:
            return {}
        return {(unit.tool, unit.argument, unit.text): unit.number in struck for unit in self._ladder.units}

    def strike_again(self, strikes: Strikes) -> None:
        """Show the text that an earlier map did. The slider goes to the level that is most like it."""
        struck = {unit.number for unit in self._ladder.units if strikes.get((unit.tool, unit.argument, unit.text))}
        differences = [rung.cut ^ struck for rung in self._ladder.rungs]
        with self.drawing():
            self.position = differences.index(min(differences, key=len))
            self.by_hand = {unit: unit in struck for unit in differences[self.position]}

    def _show(self, message: str) -> None:
        """The browser strikes text out by itself, and sends the whole of its choice before any later action."""
        choice = json.loads(message)
        self.position, self.selected, self._message = choice["position"], choice["selected"], choice["message"]
        self.by_hand = {int(unit): is_struck for unit, is_struck in choice["byHand"].items()}

    def _add(self, name: str = "") -> None:
        assert self._on_add
        if not self.struck:
            raise ValueError("Nothing is struck out yet. Drag the slider, or click a sentence.")
        variant = self._variant(name.strip())
        self._on_add(variant)
        self._added[self.struck] = variant

    def _read_curve(self) -> None:
        """A shortening has its curve. An ablation's is a study of its levels, which the file may have."""
        self._curve, self._curve_price, self._curve_picture = None, "", ""
        if isinstance(self.found, Shortening):
            self._curve = self.found.results if len(self.found.results.trials) else None
        elif len(self._ladder.rungs) > 1:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._study = self.found.plan.source.replace(levels=self.found.levels, early_stop=None)
                results = self._study.results
                if results.trials["score"].count() == results.planned:
                    self._curve = results
                else:
                    estimate = self._study.estimate()
                    self._curve_price = f"{counted(estimate.trials, 'trial')}, {dollars(estimate.cost)}"
        if self._curve:
            self._ladder.take_scores(self._curve)
        self._slider = Slider(self._ladder, getattr(self.found, "margin", None))

    def _run_curve(self) -> None:
        if self._curve_price and not self._control.is_busy:
            self._control.start(Run(self._study.plan()))

    def _show_end(self, run: Run) -> None:
        self._read_curve()
        self.error = why_unfinished(run)

    def run_ended(self, run: Run) -> None:
        if self._curve_price and not self._control.is_busy:
            self._read_curve()

    def close(self) -> None:
        if control := getattr(self, "_control", None):
            control.close()
        super().close()

    def _standing(self, position: int | None, *, is_outdated: bool) -> Standing:
        found, ladder = self.found, self._ladder
        if position is None:
            return BY_HAND
        if not ladder.rungs[position].cut:
            return Standing("start", "The whole text", "Drag the slider, or click a sentence.")
        if not self._curve:
            return Standing("untested", "Not tested", "The ranking is a guide. This text has not been run as a whole.")
        if is_outdated:
            return Standing("untested", "Not tested with today's code", "Its score is from before the code changed.")
        if isinstance(found, Ablation):
            return Standing("untested", "Scored, not tested", "These tasks also chose what to cut, which flatters it.")
        if position != ladder.tested:
            return Standing("untested", "Not the tested text", "Picking by score would flatter it.")
        tasks = counted(len(found.sealed), "sealed task")
        if found.decision == "adopt":
            return Standing("passed", "This is the tested text", f"It lost under {found.margin:g} on {tasks}.")
        return Standing("failed", "This text was tested", f"It did not pass on {tasks}.")

    def _values(self) -> dict[str, Any]:
        stamp = self.stamp(self.results)
        is_outdated = bool(stamp and stamp.state == "outdated")
        standings = [self._standing(position, is_outdated=is_outdated) for position in range(len(self._slider.stops))]
        position = self._position_of_text()
        return {
            "verdict": self._verdict,
            "stamp": stamp,
            "is_outdated": is_outdated,
            "tools": self._tools,
            "noun": noun_for(self._ladder.measurement.unit),
            "slider": self._slider,
            "tested": self._ladder.tested if self._curve else None,
            "standings": standings,
            "standing": BY_HAND if position is None else standings[position],
            "struck": self.struck,
            "tokens": self._tokens(self.struck),
            "details": self._details(self.selected),
        }

    @property
    def results(self) -> Results:
        """Those that the verdict rests on."""
        is_tested = isinstance(self.found, Shortening) and self._curve
        return self.found.results if is_tested else self._ladder.measurement.all_results

    def html(self) -> str:
        values, struck = self._values(), self.struck
        standing = f"{values['standing'].title}. {values['standing'].reason}"
        is_taken = self._form and struck
        choice = {"position": self.position, "byHand": self.by_hand, "selected": self.selected}
        return render(
            "heat_map",
            **values,
            view=self,
            rows=self._rows,
            choice=choice | {"message": self._message, "tokens": values["tokens"]},
            stops=[stop.for_browser() for stop in self._slider.stops],
            by_hand=BY_HAND,
            margin=getattr(self.found, "margin", None),
            curve_price=self._curve_price,
            progress=self._control.run.progress if self._control.run and self._control.is_running else None,
            forms=FORMS,
            form=self._form,
            taken=takeaway(self._form, self._ladder, struck, self._variant(), standing) if is_taken else None,
            can_add=self._on_add is not None,
            added=self._added.get(struck),
        )

    def still_html(self) -> str:
        if self._curve and not self._curve_picture:
            self._curve_picture = curve_picture(self._curve)
        most = MOST_TOOLS_IN_STILL + sum(any(row.findings for row in tool.units) for tool in self._tools)
        return render("still/heat_map", **self._values(), most=most, curve=self._curve_picture)

    def __repr__(self) -> str:
        return str(self._verdict)
