"""What the results show, in a few plain sentences that claim no more than that."""

from __future__ import annotations

from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from corral_nb.analysis.frame import CONDITION, LEVELS, UNSCORED
from corral_nb.analysis.stats import ALPHA

if TYPE_CHECKING:
    from corral_nb.analysis.results import Results

MOST_NAMED = 8


def default_baseline(results: Results, by: str) -> str:
    """The lowest level. Among variants, and for formats and models, the one that the study names first."""
    axis = CONDITION.index(by)
    is_ladder = all(each[2] in LEVELS for each in results._conditions)
    return (results._conditions if is_ladder else results._as_given)[0][axis]


def planned_trials(results: Results) -> int:
    return results.design.planned_trials if results.design else len(results.trials)


def unscored_note(results: Results) -> str:
    unscored = results.trials["score"].isna()
    kinds = ", ".join(f"{count} {kind}" for kind, count in results.trials["status"][unscored].value_counts().items())
    reasons = [reason for reason, lacks in zip(results._detail("error"), unscored, strict=True) if lacks and reason]
    cure = " Run the study again to retry them." * bool(results.trials["status"].isin(UNSCORED).any())
    first = f" The first: {reasons[0][:500]}" if reasons else ""
    return f"{unscored.sum()} of {len(unscored)} trials have no score and are left out ({kinds}).{cure}{first}"


def sentences(results: Results) -> Iterator[str]:
    trials = results.trials
    if len(trials) < (planned := planned_trials(results)):
        yield f"These results are interim: {len(trials):,} of {planned:,} planned trials have finished."
    if trials["score"].notna().any():
        yield from _findings(results)
        yield from _cautions(results)
    elif not planned:
        yield "There are no trials."
    if trials["score"].isna().any():
        yield unscored_note(results)
    if results._origin and (outside := results._origin.outside):
        yield f"{outside:,} earlier trials in the file lie outside this plan, and are not shown."


def _varying(results: Results) -> list[str]:
    return [name for axis, name in enumerate(CONDITION) if len({each[axis] for each in results._conditions}) > 1]


def _findings(results: Results) -> Iterator[str]:
    varying = _varying(results)
    for by in reversed(varying):
        baseline = default_baseline(results, by)
        tested = results.compare(baseline, by=by).dropna(subset="p")
        found = tested[tested["p_adjusted"] < ALPHA]
        rest = tested.drop(found.index)
        for word, rows in {"Better": found[found["difference"] > 0], "Worse": found[found["difference"] < 0]}.items():
            named = [
                f"{' / '.join(row[name] for name in varying)} {row['difference']:+.2f} "
                f"({row['low']:+.2f} to {row['high']:+.2f})"
                for _, row in rows.iterrows()
            ]
            more = f"; and {len(named) - MOST_NAMED} more" * (len(named) > MOST_NAMED)
            if named:
                yield f"{word} than {baseline}, after Holm's adjustment: {'; '.join(named[:MOST_NAMED])}{more}."
        if len(rest):
            count = f"{len(rest)} of {len(tested)} comparison{'s' * (len(tested) > 1)}"
            yield (
                f"No difference found against {baseline} in {count} by {by}. One may still exist: the 95% "
                f"intervals reach from {rest['low'].min():+.2f} to {rest['high'].max():+.2f}."
            )
    if "level" not in varying or results.summary()["same_as"].isna().sum() == len(
        {each[:2] for each in results._conditions}
    ):
        return
    for _, row in results.recommend().iterrows():
        line = " / ".join(row[name] for name in varying if name != "level")
        needs = f"; about {row['tasks_needed']:,} tasks would decide it" if pd.notna(row["tasks_needed"]) else ""
        scope = f" for {line}" if line else ""
        yield f"Cheapest level shown to be within 0.05 of every other{scope}: {row['level']}{needs}."


def _cautions(results: Results) -> Iterator[str]:
    trials, design = results.trials, results.design
    twins = results.summary().dropna(subset="same_as").drop_duplicates(["level", "same_as"])
    for original, levels in twins.groupby("same_as", sort=False)["level"]:
        yield f"Identical to {original}, so they share its trials and are not tested against it: {', '.join(levels)}."
    models = design.models if design and design.repeats > 1 else {}
    if frozen := [label for label, model in models.items() if model["parameters"].get("temperature") == 0]:
        yield f"Repeats at temperature 0 add next to nothing ({', '.join(frozen)}). Add tasks instead."
    if trials["score"].max() == 0 or trials["score"].min() == 1:
        yield f"Every trial scored {trials['score'].max():g}, so these tasks cannot tell conditions apart."
    if repaired := int(((trials["repairs"] > 0) & (trials["score"] > 0)).sum()):
        yield f"{repaired:,} of the trials that scored had a repaired call; strict=True counts them as failures."


_FORMATS = {
    **dict.fromkeys(("score", "low", "high"), "{:.2f}"),
    **dict.fromkeys(("input_tokens", "output_tokens"), "{:,.0f}"),
    "cost": "{:.3g}",
    "same_as": "{}",
}


def _table(results: Results) -> pd.DataFrame:
    summary = results.summary()
    shown = {
        name: ["" if pd.isna(each) else style.format(each) for each in summary[name]]
        for name, style in _FORMATS.items()
    }
    return summary.assign(**shown)


def as_text(results: Results) -> str:
    table = _table(results)
    return "\n".join([*sentences(results), *(["", table.to_string(index=False)] if len(table) else [])])


def as_html(results: Results) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences(results))
    table = _table(results).to_html(index=False, border=0)
    return f'<div class="tex2jax_ignore mathjax_ignore"><ul>{items}</ul>{table}</div>'
