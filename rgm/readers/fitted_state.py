"""`Fit`: a field's fitted vocabulary or scaling, as a checkpoint stores it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from rgm.ragged.nested import MAX_DEPTH
from rgm.readers.description import Description
from rgm.readers.field import Field

START, END, UNKNOWN = "<s>", "</s>", "<unk>"

TimeFeature = Literal["gap", "until", "elapsed", "hour_sin", "hour_cos", "weekday_sin", "weekday_cos"]


@dataclass(frozen=True)
class Fit(Description):
    """What was fitted for a field on the training data.

    Args:
        nesting: How many lists enclose a cell's values.
        names: The vocabulary or the labels, by id. Empty for numbers and times.
        class_weights: The weight of each label, by id, where the field has class weights.
        mean: The mean of each column of numbers, after any logarithm. Those within each of the `categories` follow.
        deviation: The standard deviation of each.
        quantiles: For the scale 'quantile', evenly spaced quantiles of each, from its least to its greatest.
        categories: The values of the field's `scale_by` column.
        features: The columns that a field of times gives.
        dated: Whether those times are dates, and not numbers.
    """

    nesting: int = 0
    names: tuple[str, ...] = ()
    class_weights: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    quantiles: tuple[tuple[float, ...], ...] = ()
    categories: tuple[str, ...] = ()
    features: tuple[TimeFeature, ...] = ()
    dated: bool = False

    def width(self, field: Field) -> int:
        """How many numbers a row of the field has, before any flags for blanks. 0 for words."""
        return (field.size or len(field.columns)) if field.kind == "numbers" else len(self.features)


def check_fit(field: Field, fits: Mapping[str, Fit]) -> None:
    """Refuse a stored fit that does not suit its field, as when the file was damaged."""
    fit = fits[field.name]
    weight_count = 0 if field.class_weights is None else len(fit.names)
    scales = fit.width(field) * (1 + len(fit.categories))
    rules = {
        "its nesting is out of range": 0 <= fit.nesting <= MAX_DEPTH,
        "only times have features, and they need some": bool(fit.features) == (field.kind == "time"),
        "only scale_by has categories": bool(field.scale_by) or not fit.categories,
        f"it needs {scales} means and deviations": len(fit.mean) == len(fit.deviation) == scales,
        "a deviation is not positive": all(deviation > 0 for deviation in fit.deviation),
        "it needs quantiles for each scale": len(fit.quantiles) == (scales if field.scale == "quantile" else 0),
        "its quantiles do not rise": all(each and all(a <= b for a, b in pairwise(each)) for each in fit.quantiles),
        "it needs names, each once": len(set(fit.names)) == len(fit.names) and bool(fit.names) == field.has_words,
        f"it needs the name {UNKNOWN}": field.target or not field.has_words or UNKNOWN in fit.names,
        f"it needs the names {START} and {END}": not field.marks or {START, END} <= set(fit.names),
        "it needs a weight for each class": len(fit.class_weights) == weight_count,
        "a class weight is out of range": all(0 <= weight < 1e30 for weight in fit.class_weights),
        "its names are not those that it shares": fit.names == fits[field.vocabulary or field.name].names,
    }
    for problem, holds in rules.items():
        if not holds:
            raise field.refusal(problem)
