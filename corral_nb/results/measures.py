"""What can be measured of each trial: its score, or something that it used."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd

from corral_nb.results.frame import USAGE, tokens_of
from corral_nb.store.records import Design

METRICS = ["score", "steps", "calls", "errors", "repairs", "tokens", *USAGE, "seconds"]


def measure(trials: pd.DataFrame, metric: str, *, strict: bool) -> pd.Series:
    if metric not in METRICS:
        raise ValueError(f"No metric {metric!r}. Choose from: {', '.join(METRICS)}.")
    if metric == "score":
        return scores(trials, strict=strict)
    values = usage(trials, metric)
    if values.isna().all() and trials["score"].notna().any():
        raise ValueError(f"These results have no {metric}. Choose another metric.")
    return values


def scores(trials: pd.DataFrame, *, strict: bool) -> pd.Series:
    """With `strict`, a trial with a repaired call scores 0."""
    if not strict:
        return trials["score"]
    if len(trials) and trials["repairs"].isna().all():
        raise ValueError("strict=True needs a repairs column, and these results have none.")
    return trials["score"].mask((trials["repairs"] > 0) & trials["score"].notna(), 0.0)


def usage(trials: pd.DataFrame, name: str) -> pd.Series:
    """What each scored trial used. One without a score may have ended early, so it is NaN."""
    values = tokens_of(trials) if name == "tokens" else trials[name]
    if name == "cost":  # A shared trial is paid for once, but each level has that price.
        paid = values.groupby([trials["suite"], trials["key"]], dropna=False).transform("max")
        values = values.mask(trials["key"].notna(), paid)
    return values.where(trials["score"].notna())


def list_cost(trials: pd.DataFrame, designs: Sequence[Design]) -> pd.Series:
    """Each trial's cost with no discount. Without the price list, that is unknown for a model that hit a cache."""
    models = {label: model for design in designs for label, model in design.models.items()}
    prices = {label: model["list_price"][:2] for label, model in models.items() if model.get("list_price")}
    rates = pd.DataFrame.from_dict(prices, "index", float, ["input", "output"]).reindex(trials["model"])
    listed = usage(trials, "input_tokens") * rates["input"].to_numpy()
    listed += usage(trials, "output_tokens").fillna(0) * rates["output"].to_numpy()
    has_cache = (trials["cached_tokens"] > 0).groupby(trials["model"]).transform("any")
    return (listed / 1e6).fillna(usage(trials, "cost").mask(has_cache))
