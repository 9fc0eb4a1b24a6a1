"""Fits the classifier's weights: uv run --with scipy python -m bench.routing.train FOLDER [--cross-validate]

FOLDER holds the real text that `bench.routing.real` rebuilds. Train after any change to the concepts, the
corpus, the cases or the sources.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix, diags, vstack
from scipy.special import expit

from bench.routing.cases import FOLDER, Case, load, summary
from bench.routing.corpus import GATES, corpus, in_bug_form, padded
from bench.routing.real import real_cases
from idkmesh.domain.codes import Authority, Tier
from idkmesh.policy import routing
from idkmesh.policy.routing.assess import assess
from idkmesh.policy.routing.classifier import Classifier
from idkmesh.policy.routing.features import (
    CONCEPT,
    CONCEPT_PAIR,
    IN_TITLE,
    NOTHING_SENSITIVE,
    SIZE,
    WORD_PAIR,
    features_of,
)
from idkmesh.policy.routing.router import decide
from idkmesh.policy.routing.sentences import ParsedIssue, read, without_context

WEIGHTS = Path(routing.__file__).parent / "data" / "weights.json"
# Feature scales by kind, where a single word has 1. A larger scale means weaker regularisation.
SCALES = {CONCEPT: 0.5, CONCEPT_PAIR: 0.3, WORD_PAIR: 0.7, SIZE: 0.5, IN_TITLE: 0.5, NOTHING_SENSITIVE[0]: 2}
PENALTY = 1.0
LOG_RATIO_POWER = 0.7
COPIES = 8
DROPOUT = 0.5
# The share of cases that are added to the training set a second time, with boilerplate.
PADDED = 0.8
IN_FORM = 0.15
REPOSITORIES = 3
# A single sentence decides an answer, whatever surrounds it, if it passes the threshold by these log-odds.
MARGIN = 1.8
FOLDS = 4
UNIT = 100

Label = Callable[[Case], bool | None]


class Row(NamedTuple):
    """A case's feature values: of its whole text, and of the part that shows the size of the work."""

    case: Case
    repository: str | None
    whole: dict[str, float]
    request: dict[str, float]


class Target(NamedTuple):
    """What one classifier learns: its label for a case, its threshold in log-odds, and the smallest weight to keep."""

    label: Label
    threshold: float = 0
    min_weight: float = 0.06


def needs(tier: Tier) -> Label:
    """Label whether a case needs at least `tier`. A case that accepts tiers both below and above gets no label."""

    def label(case: Case) -> bool | None:
        sides = {accepted >= tier for accepted in case.tier_ok}
        return sides.pop() if case.is_ordinary and len(sides) == 1 else None

    return label


def has_authority(mode: Authority) -> Label:
    return lambda case: True if case.authority == mode else None if mode in case.authority_ok else False


def has_gate(gate: str) -> Label:
    return lambda case: case.gate == gate if case.gate else None


TARGETS = {
    "human": Target(has_authority(Authority.HUMAN_REQUIRED), -1.8),
    "script": Target(has_authority(Authority.DETERMINISTIC), -1.2),
    "sensitive": Target(
        lambda case: True if case.sensitive else False if case.is_ordinary else None, -1.1, 0.04
    ),
    Tier.T2: Target(needs(Tier.T2), 0.6),
    Tier.T3: Target(needs(Tier.T3), -0.7),
    Tier.T4: Target(needs(Tier.T4), -0.7),
    **{gate: Target(has_gate(gate), min_weight=0.08) for gate in GATES},
}


def values_of(issue: ParsedIssue) -> dict[str, float]:
    head, body, _, pleas, _ = features_of(issue)
    return dict.fromkeys(head, 1.0) | dict.fromkeys(body.cues | pleas, body.share)


def row_of(case: Case, repository: str | None = None) -> Row:
    issue = read(case.work)
    return Row(case, repository, values_of(issue), values_of(without_context(issue)) if case.tier_ok else {})


def written_rows(cases: Sequence[Case]) -> list[Row]:
    """The rows of model-written cases, some of them again with boilerplate or inside a bug report's form."""
    chance = Random(0)
    with_body = [case for case in cases if case.work.body]
    padding = [padded(case, chance) for case in with_body if chance.random() < PADDED]
    forms = [in_bug_form(case, chance) for case in with_body if chance.random() < IN_FORM]
    return list(map(row_of, (*cases, *padding, *forms)))


def scale(name: str) -> float:
    return SCALES.get(name[0], 1.0) * (scale(name[1:]) if name[0] == IN_TITLE else 1.0)


def regress(matrix: csr_matrix, labels: np.ndarray, scales: np.ndarray) -> tuple[float, np.ndarray]:
    """Logistic regression with dropout: each copy of a case loses half its features, so no one word decides."""
    present, share = (matrix > 0).astype(float), labels.mean()
    # Scale each feature by its naive Bayes log-count ratio, so that one which predicts well alone is regularised
    # less.
    log_ratio = np.log((present.T @ labels / share + 1) / (present.T @ (1 - labels) / (1 - share) + 1))
    scales = scales * abs(log_ratio) ** LOG_RATIO_POWER
    copies = vstack([matrix @ diags(scales / (1 - DROPOUT))] * COPIES, format="csr")
    copies.data *= np.random.default_rng(0).random(copies.nnz) >= DROPOUT
    copies.eliminate_zeros()
    labels = np.tile(labels, COPIES)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        bias, weights = point[0], point[1:]
        odds = copies @ weights + bias
        error = (expit(odds) - labels) / COPIES
        value = (np.logaddexp(0, odds) - labels * odds).sum() / COPIES + PENALTY * weights @ weights / 2
        return value, np.r_[error.sum(), copies.T @ error + PENALTY * weights]

    start = np.zeros(len(scales) + 1)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxcor": 4, "ftol": 1e-4}).x
    return best[0], best[1:] * scales


def matrix_of(rows: Sequence[dict[str, float]], column: dict[str, int]) -> csr_matrix:
    cells = [
        (v, index, column[name])
        for index, row in enumerate(rows)
        for name, v in row.items()
        if name in column
    ]
    values, *places = zip(*cells, strict=True)
    return csr_matrix((values, places), shape=(len(rows), len(column)))


def fit(rows: Sequence[Row]) -> dict[str, Classifier]:
    # A feature of real text is kept only if several repositories have it, so that the weights hold no
    # project's own names or phrases.
    pairs = {(name, row.repository) for row in rows if row.repository for name in row.whole}
    shared = {name for name, count in Counter(name for name, _ in pairs).items() if count >= REPOSITORIES}
    names = sorted(shared.union(*(row.whole for row in rows if not row.repository)))
    column = {name: index for index, name in enumerate(names)}
    whole = matrix_of([row.whole for row in rows], column)
    request = matrix_of([row.request for row in rows], column)
    scales = np.array(list(map(scale, names)))
    model = {}
    for question, target in TARGETS.items():
        labels = (target.label(row.case) for row in rows)
        labelled = {index: label for index, label in enumerate(labels) if label is not None}
        part = (request if isinstance(question, Tier) else whole)[list(labelled)]
        # Only the tier classifiers use an issue's size, and only the gate classifier a lack of sensitive words.
        unused = set() if isinstance(question, Tier) else {SIZE}
        unused |= set() if question == "sensitive" else {NOTHING_SENSITIVE[0]}
        seen = [i for i in np.unique(part.indices) if names[i][0] not in unused]
        bias, weights = regress(part[:, seen], np.array(list(labelled.values()), dtype=float), scales[seen])
        kept = {
            names[i]: round(w * UNIT)
            for i, w in zip(seen, weights, strict=True)
            if abs(w) >= target.min_weight
        }
        model[question] = Classifier(kept, round((target.threshold - bias) * UNIT), round(MARGIN * UNIT))
    return model


def stored(question: Classifier) -> dict[str, object]:
    features: dict[int, list[str]] = {}
    for name, weight in question.weights.items():
        features.setdefault(weight, []).append(name)
    weights = {weight: ",".join(features[weight]) for weight in sorted(features, reverse=True)}
    return {"threshold": question.threshold, "margin": question.margin, "weights": weights}


def cross_validate(batches: list[list[Case]], real: list[Row]) -> None:
    """Score each batch and each repository with weights fitted without it.

    The result is optimistic, because the vocabulary and the corpus were written with these cases in view.
    """
    repositories = sorted({row.repository or "" for row in real})
    routed: dict[str, list[tuple[Case, Authority, Tier | None]]] = {"written": [], "real": []}
    for fold in range(FOLDS):
        left_out = set(repositories[fold::FOLDS])
        written = corpus() + [case for i, batch in enumerate(batches) if i % FOLDS != fold for case in batch]
        model = fit(written_rows(written) + [row for row in real if row.repository not in left_out])
        for kind, cases in (
            ("written", [case for batch in batches[fold::FOLDS] for case in batch]),
            ("real", [row.case for row in real if row.repository in left_out]),
        ):
            for case in cases:
                outcome = decide(*assess(read(case.work), model.__getitem__))
                routed[kind].append((case, outcome.authority, outcome.tier))
    for kind, results in routed.items():
        print(f"{kind}: {summary(results)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cross-validate", action="store_true")
    options = parser.parse_args()
    # The held-out files are scored and never trained on.
    batches = [load(path) for kind in ("batch", "seed") for path in sorted(FOLDER.glob(f"{kind}-*.jsonl"))]
    real = [row_of(case, source.repository) for source, case in real_cases(options.folder, "tuning").items()]
    if options.cross_validate:
        cross_validate(batches, real)
    else:
        model = fit(written_rows(corpus() + [case for batch in batches for case in batch]) + real)
        text = json.dumps({name: stored(each) for name, each in model.items()}, indent=0, ensure_ascii=False)
        WEIGHTS.write_text(text + "\n", encoding="utf-8")
