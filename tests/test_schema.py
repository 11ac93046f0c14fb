"""The validator of annotations: what it accepts, how it refuses, and dataclasses as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pytest

from rgm import schema
from rgm.errors import ConfigError, DataError


class Colour:
    pass


@dataclass(frozen=True)
class Point:
    position: tuple[float, float]
    colour: Colour | None = None


@dataclass(frozen=True)
class Drawing:
    style: Literal["line", "dots"]
    points: tuple[Point, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    origin: Point | None = None


@pytest.mark.parametrize(
    ("hint", "value", "result"),
    [
        (float, 2, 2),
        (int | None, None, None),
        (tuple[str, ...], ["a"], ("a",)),
        (int | Sequence[int], (1, 2), [1, 2]),
        (Literal["all"] | Mapping[str, float], {"a": 1.5}, {"a": 1.5}),
    ],
)
def test_a_value_that_fits_is_converted(hint, value, result):
    converted = schema.Validator().read(hint, value, "x")
    assert converted == result and type(converted) is type(result)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (int, True, "x must be a whole number, not True"),
        (int | None, 1.0, "x must be a whole number, not 1.0"),
        (bool, 1, "x must be true or false, not 1"),
        (float, math.nan, "x must be finite and within ±1e+300, not nan"),
        (Literal["a", "b"], "c", "x must be 'a' or 'b', not 'c'"),
        (str | list[str], 3, "x must be text in quotes or a list, each item text in quotes, not 3"),
        (str | list[str], ["a", 3], "x[1] must be text in quotes, not 3"),
        (tuple[int, int], [1], "x must be a list of 2, not [1]"),
        (Mapping[str, int], {1: 1}, "each key of x must be text in quotes, not 1"),
        (Point | None, {"position": [0, 0]}, "x must be left out, not {'position': [0, 0]}"),
    ],
)
def test_a_misfit_is_refused_with_its_place(hint, value, message):
    with pytest.raises(DataError) as caught:
        schema.Validator(DataError).read(hint, value, "x")
    assert str(caught.value) == message


def test_a_subclass_adds_a_type_at_any_depth():
    class Paths(schema.Validator):
        words = schema.Validator.words | {Path: "a path"}

        def convert(self, hint, value, place):
            return Path(value) if hint is Path and isinstance(value, str) else super().convert(hint, value, place)

    assert Paths().read(Mapping[str, list[Path | int]], {"a": ["b", 1]}, "x") == {"a": [Path("b"), 1]}
    with pytest.raises(ConfigError, match=r"x\[0\] must be a path or a whole number"):
        Paths().read(list[Path | int], [0.5], "x")


def test_dataclasses_survive_json():
    colours = [Colour(), Colour()]
    drawing = Drawing("dots", (Point((1.0, -math.inf), colours[1]),), {"a": -(2**63)})
    text = json.dumps(schema.write(Drawing, drawing, {Colour: colours}), allow_nan=False)
    assert json.loads(text)["points"] == [{"position": [1.0, "-inf"], "colour": 1}]
    assert schema.read(Drawing, json.loads(text), "drawing", {Colour: colours}) == drawing
    assert schema.read(Drawing, {"style": "line"}, "drawing") == Drawing("line")
    assert type(schema.read(float, 1, "x")) is float


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ([], "drawing must be a table"),
        ({}, "drawing needs the key 'style'"),
        ({"style": "line", "point": []}, "drawing has no key 'point'. Did you mean 'points'?"),
        ({"style": "line", "counts": {"a": 2**63}}, "drawing.counts.a must be finite and within"),
        ({"style": "line", "origin": 3}, "drawing.origin must be a table"),
        ({"style": "line", "origin": {"position": [0, math.nan]}}, "drawing.origin.position[1] must be a number"),
        ({"style": "line", "origin": {"position": [0, 0], "colour": -1}}, "drawing.origin.colour must be a whole"),
    ],
)
def test_damaged_json_is_refused_with_its_place(stored, message):
    with pytest.raises(ConfigError) as caught:
        schema.read(Drawing, stored, "drawing", {Colour: [Colour()]})
    assert str(caught.value).startswith(message)
