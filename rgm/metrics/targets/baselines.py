"""Plain predictors that a model must beat: from the training data as a whole, and from a sample's own past."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rgm.kernels.jit import kernel
from rgm.kernels.types import Ints
from rgm.metrics.metric import label_pairs
from rgm.metrics.ranking import NEVER
from rgm.metrics.targets.guess import Guess
from rgm.metrics.targets.target import Target, targets_of
from rgm.metrics.targets.truth import Truth, is_filled, members
from rgm.ragged import Ragged
from rgm.ragged.value import Array, offsets_of
from rgm.readers.dataset import Dataset
from rgm.readers.source import Batching, Source
from rgm.spec.job import Job

_COUNTING = Batching(None, 2**17)


def training_priors(job: Job, source: Source) -> dict[str, tuple[float, ...]]:
    """The prior of each target in some training data: the mean of its numbers, or how often each class is true."""
    if not (targets := targets_of(job)):
        return {}
    sums = [np.zeros(1 + job.graph.inputs[each.field.name].size) for each in targets]
    if isinstance(source, Dataset):  # its labels come from the corpus, so no input need be gathered from disk
        source = replace(source, columns={}, dropout={})
    for batch in source.batches(_COUNTING):
        if batch.labels is None:
            return {}
        for target, total in zip(targets, sums, strict=True):
            total += _label_sums(target, batch.labels(target.field.name))
    return {each.field.name: tuple(_mean(total).tolist()) for each, total in zip(targets, sums, strict=True)}


def baselines(truth: Truth) -> dict[str, Guess]:
    """The baselines for some steps, by name. A model that has no priors, as an untrained one, gets this data's own."""
    target = truth.target
    stored = target.job.priors.get(target.field.name)
    prior = _mean(_label_sums(target, truth.labels)) if stored is None else np.array(stored)
    if target.field.has_words:
        name = "popularity" if target.recommends or target.field.kind == "categories" else "commonest class"
        overall = _popular(truth, prior)
    else:
        name, overall = "mean", Guess(numbers=np.tile(prior, (len(truth), 1)))
    guesses = {f"{name} in this data" if stored is None else name: overall}
    if target.main == "macro_f1":
        guesses["random guess"] = _at_random(truth)
    if target.sees_history:
        guesses |= _from_own_classes(truth, prior) if target.field.has_words else _from_own_numbers(truth, prior)
    return guesses


def _label_sums(target: Target, labels: Ragged) -> Array:
    """The number of rows that have a label, and then the sum of each column or the count of each class."""
    filled, size = is_filled(labels), len(target.names)
    sums = np.bincount(label_pairs(labels)[1], minlength=size)[:size] if size else labels.array[filled].sum(axis=0)
    return np.append(filled.sum(), sums)


def _mean(sums: Array) -> Array:
    return np.asarray(sums[1:] / max(sums[0], 1))


def _from_own_numbers(truth: Truth, prior: Array) -> dict[str, Guess]:
    """Guesses from a sample's own past: the numbers of its last step, or their mean so far."""
    rows, latest = truth.labels.array, _latest_row(truth)
    return {
        "last value": Guess(numbers=np.where(latest[:, None] >= 0, rows[latest], prior)),
        "own mean": Guess(numbers=_running_mean(truth, rows, prior)),
    }


def _popular(truth: Truth, prior: Array) -> Guess:
    """The same guess at every step: the classes in the order of their priors."""
    target, ids, count = truth.target, truth.pairs[1], len(truth)
    order, places = _by_popularity(target, prior, ids)
    guess = Guess(ranks=np.where(ids < len(prior), places[ids], NEVER))
    if target.field.kind == "categories":
        guess.count = np.full(count, _usual_size(prior))
    else:
        guess.chosen = np.full(count, order[0])
        guess.likelihood = np.append(prior, np.nan)[np.minimum(ids, len(prior))]
        guess.positive = None if target.positive is None else np.full(count, prior[target.positive])
    return guess


def _at_random(truth: Truth) -> Guess:
    """Classes drawn as often as they are true. That is the best macro F1 to be had without looking at the inputs."""
    counts = np.bincount(truth.answers.array).astype(float)
    counts[len(truth.target.names) :] = 0
    return Guess(at_random=counts / max(counts.sum(), 1))


def _from_own_classes(truth: Truth, prior: Array) -> dict[str, Guess]:
    """Guesses that rank first the classes of a sample's last step, or those that it has had most often."""
    target, latest, (firsts, stops) = truth.target, _latest_row(truth), truth.history
    last = _ranked_by_counts(truth, prior, np.where(latest >= 0, latest, stops), stops)
    frequent = _ranked_by_counts(truth, prior, firsts, stops)
    if target.field.kind == "categories":
        frequent.count = np.full(len(truth), _usual_size(prior))
        last.count = np.where(latest >= 0, np.diff(members(truth.labels)[1])[latest], frequent.count)
    elif target.positive is not None:
        is_positive, usual = truth.labels.array == target.positive, prior[target.positive]
        last.positive = np.where(latest >= 0, is_positive[latest], usual)
        frequent.positive = _running_mean(truth, is_positive[:, None], usual)[:, 0]
    return {"last value": last, "own most frequent": frequent}


def _usual_size(prior: Array) -> int:
    """The mean number of members of a set, rounded, and at least 1."""
    return max(round(prior.sum()), 1)


def _by_popularity(target: Target, prior: Array, ids: Array) -> tuple[Array, Array]:
    """All ids up to the greatest of `ids` from the commonest, and each one's place. Those with no prior come last."""
    frequencies = np.full(max(len(prior), ids.max(initial=0) + 1), -1.0)
    frequencies[target.classes] = prior[target.classes]
    order = np.argsort(-frequencies, kind="stable")
    return order, np.argsort(order)


def _latest_row(truth: Truth) -> Array:
    """For each step, the last row in its past that has a label, or -1."""
    (firsts, stops), filled = truth.history, is_filled(truth.labels)
    latest = np.maximum.accumulate(np.append(-1, np.where(filled, np.arange(len(filled)), -1)))[stops]
    return np.where(latest >= firsts, latest, -1)


def _running_mean(truth: Truth, values: Array, otherwise: Array | Sequence[float]) -> Array:
    """For each step, the mean of `values`, [n_rows, width], over the rows in its past that have a label."""
    (firsts, stops), filled = truth.history, is_filled(truth.labels)
    sums = np.cumsum(np.vstack([np.zeros(values.shape[1]), np.where(filled[:, None], values, 0)]), axis=0)
    counts = (offsets_of(filled)[stops] - offsets_of(filled)[firsts])[:, None]
    return np.where(counts > 0, (sums[stops] - sums[firsts]) / np.maximum(counts, 1), otherwise)


def _ranked_by_counts(truth: Truth, prior: Array, firsts: Array, stops: Array) -> Guess:
    """Rank the classes by their counts in a range of rows for each step, and then by popularity."""
    target, steps, known = truth.target, len(truth), len(truth.target.classes)
    ids, starts = members(truth.labels)
    order, places = _by_popularity(target, prior, ids)
    wanted, wanted_at, past = places[truth.pairs[1]], offsets_of(truth.sizes), places[ids]
    ranks, best = np.empty(len(wanted), np.int64), np.empty(steps, np.int64)
    counts, held = np.zeros((2, len(order)), np.int64)
    rank_by_counts(ranks, best, steps, wanted, wanted_at, past, starts[firsts], starts[stops], known, counts, held)
    return Guess(ranks=ranks, chosen=order[best] if target.field.kind == "category" else None)


@kernel
def rank_by_counts(
    ranks: Ints,
    best: Ints,
    steps: int,
    wanted: Ints,
    wanted_at: Ints,
    past: Ints,
    firsts: Ints,
    stops: Ints,
    known: int,
    counts: Ints,
    held: Ints,
) -> None:
    """Rank each step's wanted items by their counts in `past[first:stop]`, and find its best item.

    An item is its place in popularity, which breaks ties. One from `known` on is ranked only if it has a count. While
    `first` stays the same the counts are carried on, so a sample's past is read once.
    """
    done = size = top = 0
    for step in range(steps):
        if step == 0 or firsts[step] != firsts[step - 1]:
            for slot in range(size):
                counts[held[slot]] = 0
            done, size, top = firsts[step], 0, 0
        for at in range(done, stops[step]):
            item = past[at]
            if not counts[item]:
                held[size] = item
                size += 1
            counts[item] += 1
            if counts[item] > counts[top] or (counts[item] == counts[top] and item < top):
                top = item
        done, best[step] = stops[step], top
        for pair in range(wanted_at[step], wanted_at[step + 1]):
            own = wanted[pair]
            count = counts[own]
            rank = 0 if count else own
            for slot in range(size):
                other = held[slot]
                if count:
                    rank += counts[other] > count or (counts[other] == count and other < own)
                else:
                    rank += other > own
            ranks[pair] = rank if count or own < known else NEVER
