"""Explorer: find trials and read their transcripts."""

from __future__ import annotations

import json
from typing import Any

import ipywidgets as widgets
import pandas as pd

from corral_nb.analysis.load import load_results
from corral_nb.analysis.results import Results
from corral_nb.widgets.view import View, block, checkbox, error_note, escape, row

PAGE = 100
_ANY = "any"
_SCORES = {_ANY: "", "1": "score == 1", "below 1": "score < 1", "0": "score == 0", "none": "score != score"}


class Explorer(View):
    """`trials` is the frame that the filters leave, and `key` the key of the trial shown."""

    def __init__(self, results: Results) -> None:
        self._loading, narrow = True, {"width": "250px"}
        self._filters = {
            name: widgets.Dropdown(description=name.title(), layout=narrow)
            for name in ("model", "format", "level", "status")
        }
        self._score = widgets.Dropdown(options=list(_SCORES), description="Score", layout=narrow)
        self._task = widgets.Text(description="Task", placeholder="part of its id", layout=narrow)
        self._beside = widgets.Dropdown(description="Beside", layout=narrow)
        self._flipped = checkbox("only tasks that flipped between Level and Beside", False)
        self._page = widgets.BoundedIntText(1, min=1, description="Page", layout={"width": "170px"})
        self._list = widgets.Select(rows=7, layout={"width": "98%"}, tooltip="Trials")
        self._count, self._flips, self._transcripts = widgets.HTML(), widgets.HTML(), widgets.HTML()
        self._transcripts.add_class("cn-transcripts")
        super().__init__(
            row(*self._filters.values(), self._score, self._task),
            row(self._beside, self._flipped),
            self._flips,
            row(self._page, self._count),
            self._list,
            self._transcripts,
        )
        for control in (*self._filters.values(), self._score, self._task, self._beside, self._flipped):
            control.observe(lambda _: self._filter(), "value")
        self._page.observe(lambda _: self._show_page(), "value")
        self._list.observe(lambda _: self._show_trial(), "value")
        self.show(results)

    def show(self, results: Results) -> None:
        """Explore other results, keeping the filters that still apply."""
        self.results, self._loading = results, True
        for name, control in (*self._filters.items(), ("level", self._beside)):
            kept, blank = control.value, "nothing" if control is self._beside else _ANY
            control.options = [(blank, None), *((each, each) for each in results.trials[name].unique())]
            control.index = next((index for index, (_, value) in enumerate(control.options) if value == kept), 0)
        self._loading = False
        self._filter()

    @property
    def key(self) -> str | None:
        return None if self._list.value is None else self.results.trials["key"][self._list.value]

    def _filter(self) -> None:
        if self._loading:
            return
        trials = self.results.trials
        for name, control in self._filters.items():
            trials = trials if control.value is None else trials[trials[name] == control.value]
        trials = trials.query(_SCORES[self._score.value]) if self._score.value != _ANY else trials
        trials = trials[trials["task"].str.contains(self._task.value, regex=False)] if self._task.value else trials
        before, after = self._filters["level"].value, self._beside.value
        self._flips.value = "Choose a Level, and another Beside it." if self._flipped.value else ""
        if self._flipped.value and before and after:
            names = ["model", "format", "task"]
            flips = self.results.flips(before, after).merge(trials[names].drop_duplicates())
            trials = trials[pd.MultiIndex.from_frame(trials[names]).isin(pd.MultiIndex.from_frame(flips[names]))]
            named = ", ".join(
                f"{each.task} ({each.before:.2g} to {each.after:.2g})" for each in flips.head(30).itertuples()
            )
            self._flips.value = escape(f"{len(flips):,} flipped: {named or 'none'}{', ...' * (len(flips) > 30)}")
        self.trials = trials
        self._count.value = f"{len(trials):,} of {len(self.results.trials):,} trials"
        self._page.max = max(1, -(-len(trials) // PAGE))
        self._show_page()

    def _show_page(self) -> None:
        kept, start = self._list.value, (self._page.value - 1) * PAGE
        page = self.trials.iloc[start : start + PAGE]
        self._list.options = [(_title(trial), trial.Index) for trial in page.itertuples()]
        self._list.value = kept if kept in page.index else next(iter(page.index), None)
        self._show_trial()

    def _show_trial(self) -> None:
        trials = self.results.trials
        shown = trials.iloc[:0] if self._list.value not in trials.index else trials.loc[[self._list.value]]
        if len(shown) and self._beside.value:
            wanted = shown.assign(level=self._beside.value)[["model", "format", "level", "task", "repeat"]]
            shown = pd.concat([shown, trials[trials["task"] == wanted["task"].iloc[0]].merge(wanted)])
        columns = [
            f'<div style="flex: 1; min-width: 0">{self._transcript(trial)}</div>' for trial in shown.itertuples()
        ]
        self._transcripts.value = f'<div style="display: flex; gap: 12px">{"".join(columns)}</div>'

    def _transcript(self, trial: Any) -> str:
        try:
            body = "".join(map(_message, self.results.transcript(trial.key)))
        except (ValueError, KeyError, OSError) as error:
            body = error_note(error)
        code = f"<div><code>results.transcript({escape(repr(trial.key))})</code></div>" * isinstance(trial.key, str)
        return f"<b>{escape(_title(trial))}</b>{code}{body}"

    def static_html(self) -> str:
        return self.results._repr_html_()


def _title(trial: Any) -> str:
    score = "no score" if pd.isna(trial.score) else f"score {trial.score:.3g}"
    return f"{trial.task} #{trial.repeat} | {trial.level} | {score} | {trial.status} | {trial.model} / {trial.format}"


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)


def _message(message: dict[str, Any]) -> str:
    parts = [message.get(key) for key in ("content", "tools", "tool_calls")]
    text = block(escape("\n\n".join(_as_text(part) for part in parts if part)[:100_000]))
    if message["role"] == "system":
        return f"<details><summary>system</summary>{text}</details>"
    role = f"observation from {message['name']}" if message["role"] == "tool" else message["role"]
    notes = [
        f"Call: {call['name']} {json.dumps(call['arguments'], ensure_ascii=False)[:2000]}"
        for call in message.get("calls", [])
    ]
    notes += [f"Repairs: {', '.join(message['repairs'])}"] if message.get("repairs") else []
    listed = "".join(f'<div style="overflow-wrap: anywhere">{escape(note)}</div>' for note in notes)
    error = error_note(message["error"]) if message.get("error") else ""
    return f'<div style="margin-top: 6px"><i>{escape(role)}</i></div>{text}{listed}{error}'


def explorer(results: Any) -> Explorer:
    """Explore results, or a saved study by its path. Neither its suite nor a model is needed."""
    return Explorer(results if isinstance(results, Results) else load_results(results))
