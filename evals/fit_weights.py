"""Fits the digest's ranking to recordings: `python -m eviction_planner.evals.fit_weights FOLDER...`.

Each folder has a subfolder for each source. Each source is left out in turn, to check that the weights carry over.
Recordings that have questions fit the reader's model, and the others fit the literal's and the wording's. They are
replayed with the weights in force, so a second run moves the weights slightly.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import typer

from eviction_planner.core.digest.term_matrix import Floats
from eviction_planner.evals.ranking_examples import MODELS, Examples, examples_of
from eviction_planner.evals.recordings.loading import load

_SOURCE_BALANCE = 0.85
"""1 would weigh every source alike, and 0 every example."""
_RIDGE = 5.0
_NEWTON_STEPS = 15
_LEAST_WANTED = 20
"""A source with fewer wanted examples says too little about a model."""


def _joined(parts: Sequence[Examples]) -> Examples:
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def fit(sources: Sequence[Examples]) -> Floats:
    """Logistic regression, by Newton's method."""
    features, wanted = _joined(sources)
    balance = np.concatenate([np.full(len(each.wanted), each.wanted.sum() ** -_SOURCE_BALANCE) for each in sources])
    row_weights = balance * np.where(wanted > 0, wanted, 1)
    row_weights /= row_weights[wanted > 0].mean()
    weights = np.zeros(features.shape[1])
    ridge = np.append(0, np.full(len(weights) - 1, _RIDGE))
    for _ in range(_NEWTON_STEPS):
        chance = 1 / (1 + np.exp(-features @ weights))
        slope = features.T @ (row_weights * ((wanted > 0) - chance)) - ridge * weights
        curvature = (features.T * (row_weights * chance * (1 - chance))) @ features + np.diag(ridge)
        weights += np.linalg.solve(curvature, slope)
    return weights


def auc(examples: Examples, weights: Floats) -> float:
    """The chance that a wanted example outranks one that was not wanted."""
    logits = examples.features @ weights
    wanted, unwanted = logits[examples.wanted > 0], np.sort(logits[examples.wanted == 0])
    below = np.searchsorted(unwanted, wanted, "left") + np.searchsorted(unwanted, wanted, "right")
    return float(below.mean() / 2 / len(unwanted))


def report(name: str, by_source: dict[str, Examples]) -> None:
    weights = fit([*by_source.values()])
    print(f"{name:<24}{'examples':>9}{'wanted':>8}{'AUC':>7}{'held out':>10}")
    for source, own in sorted(by_source.items()):
        held_out = fit([each for each in by_source.values() if each is not own])
        counts = f"{len(own.wanted):>9}{np.count_nonzero(own.wanted):>8}"
        print(f"{source:<24}{counts}{auc(own, weights):>7.3f}{auc(own, held_out):>10.3f}")
    constant, *rest = weights.round(2).tolist()
    print(f"{name} = Model({constant}, {dict(zip(MODELS[name].weights, rest, strict=True))})\n")


def main(folders: list[Path]) -> None:
    parts: dict[str, dict[str, list[Examples]]] = {name: defaultdict(list) for name in MODELS}
    for recording in load(folders).recordings:
        for name, examples in examples_of(recording):
            parts[name][recording.source].append(examples)
    fitted = False
    for name, by_source in parts.items():
        joined = {source: _joined(each) for source, each in by_source.items()}
        joined = {source: each for source, each in joined.items() if np.count_nonzero(each.wanted) >= _LEAST_WANTED}
        if len(joined) >= 2:
            report(name, joined)
            fitted = True
    if not fitted:
        raise typer.BadParameter("it needs two or more subfolders of runs in which an agent reused something")


if __name__ == "__main__":
    typer.run(main)
