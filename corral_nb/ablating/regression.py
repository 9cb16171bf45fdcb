"""Take the strong units' effects out of the scores, since one unit's effect is noise in every other's."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from corral_nb.ablating.draws import BLOCK

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Term = tuple[int, ...]  # A unit, or the interaction of two.

# These set the test's power, and never its rate of false findings.
CHANCE_ENTRIES = 0.3  # How many units without an effect may be expected to enter a regression.
INTERACTION_Z = 2.5
SHRINKAGE = 7.0  # A term with this z squared is not taken out at all.
MOST_TERMS = 12
TRIALS_A_TERM = 6


def centred(values: Floats | Mask, scored: Mask) -> Floats:
    """Tasks x draws x columns, less the mean of each task's block. A trial without a score becomes 0."""
    weights = scored.reshape(-1, BLOCK, 1)
    blocks = np.where(weights, values.reshape(len(weights), BLOCK, -1), 0.0)
    means = blocks.sum(axis=1, keepdims=True) / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    return ((blocks - means) * weights).reshape(values.shape)


def degrees_of_freedom(scored: Mask) -> int:
    """What is left of the scored trials once each task's block has a mean of its own."""
    return int(scored.sum() - scored.reshape(-1, BLOCK).any(axis=1).sum())


@dataclass(frozen=True)
class Regression:
    terms: list[Term]
    columns: Floats  # Trials x terms.

    @property
    def units(self) -> list[int]:
        return [term[0] for term in self.terms if len(term) == 1]

    def residuals(self, values: Floats) -> Floats:
        return values - self.columns @ self.coefficients(values) if self.terms else values

    def coefficients(self, values: Floats) -> Floats:
        return np.linalg.pinv(self.columns) @ values

    def without(self, term: Term) -> Regression:
        index = self.terms.index(term)
        return Regression([other for other in self.terms if other != term], np.delete(self.columns, index, axis=1))


class Stratum:
    """The tasks that use the same tools, with a forward regression of their scores on the units.

    Args:
        scores: Tasks x draws, NaN where there is none.
        shown: Tasks x draws x units.
        own: Which units belong to the tools that these tasks use. They enter on less evidence, being fewer.
    """

    def __init__(self, scores: Floats, shown: Mask, own: Mask) -> None:
        self._scored, self._shown = ~np.isnan(scores), shown
        self.scores = centred(scores, self._scored).ravel()
        self.units = centred(shown, self._scored).reshape(scores.size, -1)
        rivals = np.where(own, own.sum(), len(own))
        self._entry_z = -ndtri(CHANCE_ENTRIES / 2 / rivals)
        self.regression = self._select()
        # A unit's test is exact only on scores that were adjusted without a look at its draws. A unit that never
        # entered had no influence on the regression, so only those that did need one of their own.
        self.scores_to_test = self._less_effects(self.regression)
        self.scores_blind_to = {unit: self._less_effects(self._select(blind_to=unit)) for unit in self.regression.units}

    def _select(self, *, blind_to: int | None = None) -> Regression:
        """Add the strongest term for as long as one stands out."""
        freedom = degrees_of_freedom(self._scored)
        fit = Regression([], self.units[:, :0])
        while len(fit.terms) < min(MOST_TERMS, freedom // TRIALS_A_TERM):
            left = fit.residuals(self.scores)
            if left @ left < 1e-12:
                break
            pairs: list[Term] = list(combinations(sorted(fit.units), 2))
            candidates = np.column_stack([self.units, *map(self._interaction, pairs)])
            lengths = np.maximum(np.linalg.norm(fit.residuals(candidates), axis=0), 1e-6)
            z = np.abs(left @ candidates) / lengths * np.sqrt((freedom - len(fit.terms)) / (left @ left))
            margins = z - np.concatenate([self._entry_z, np.full(len(pairs), INTERACTION_Z)])
            if blind_to is not None:
                margins[blind_to] = -np.inf
            best, units = int(margins.argmax()), self.units.shape[1]
            if margins[best] <= 0:
                break
            term = (best,) if best < units else pairs[best - units]
            fit = Regression([*fit.terms, term], np.column_stack([fit.columns, candidates[:, best]]))
        return fit

    def _less_effects(self, fit: Regression) -> Floats:
        """The scores less each term's shrunken effect. A term that entered by chance would take some of a real one."""
        left = fit.residuals(self.scores)
        noise = left @ left / max(degrees_of_freedom(self._scored) - len(fit.terms), 1)
        slopes = fit.coefficients(self.scores)
        squared_z = slopes**2 * (fit.columns**2).sum(axis=0) / max(noise, 1e-12)
        return self.scores - fit.columns @ (slopes * (1 - np.minimum(SHRINKAGE / np.maximum(squared_z, 1e-12), 1)))

    def _interaction(self, pair: Term) -> Floats:
        """Coded about each unit's share of its block, so that the unit's own coefficient stays its average effect."""
        blocks = self._shown[..., list(pair)].reshape(-1, BLOCK, 2)
        product = (blocks - blocks.mean(axis=1, keepdims=True)).prod(axis=2).reshape(self._scored.shape)
        return centred(product, self._scored).ravel()

    def stand_ins(self) -> list[Term]:
        """Pairs in which either unit loses more than half of its benefit when the other is shown."""
        slopes = dict(zip(self.regression.terms, self.regression.coefficients(self.scores), strict=True))
        pairs = [term for term in slopes if len(term) == 2]
        return [pair for pair in pairs if all(0 < slopes[(unit,)] < -slopes[pair] for unit in pair)]
