"""`Explanation`: the parts of one prediction, as rows, a table or a picture."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from rgm import plots
from rgm.debug.text import escaped, tabulate, truncated
from rgm.errors import ConfigError, suggest
from rgm.explanation.places import Places, Position
from rgm.readers.numbers import as_number
from rgm.readers.tables.writing import Column, frame_of, type_of_cells, write_table
from rgm.spec.settings import require_count

VIEWS = ("field", "group", "event", "value")
_LONGEST_TEXT = 84


class Part(NamedTuple):
    """What one value of one column adds to a prediction."""

    field: str
    position: Position
    text: str
    attribution: float


@dataclass(frozen=True, repr=False)
class Explanation:
    """How much each of a sample's values moved one prediction. `Model.explain` makes one, and `str()` sums it up.

    The attributions add up to `prediction - baseline`. They can be gathered in four ways, which `by` names: for each
    'field', which goes by its column's name; for each 'group', which is an item of the outermost level such as a basket
    or a sentence; for each 'event', which is a row of the table or a token; and for each 'value' of each field. Values
    that belong to the whole sample, or to a whole group, have rows of their own.

    Attributes:
        id: The sample's id, or else its place in the data, from 0.
        target: The field or layer that is predicted.
        label: The class whose probability is explained, or None for a number.
        prediction: That probability, or that number in the data's own unit. Of a sequence, it is the last step's.
        baseline: The prediction for a sample of the same shape, whose numbers are average and whose ids tell nothing.
    """

    id: Any
    target: str
    label: Any
    prediction: float
    baseline: float
    _parts: Sequence[Part]
    _places: Places

    def rows(self, by: str = "event") -> list[dict[str, Any]]:
        """A dict for each field, group, event or value, in the order of the data.

        It has the `attribution`, the `field` if it has only one, and what it holds as `value`. A group or an event has
        its `position` in the sample, and the data's own ids and time. An event has its `row` in its table, from 0.

        Args:
            by: 'field', 'group', 'event' or 'value'.
        """
        if by not in VIEWS:
            raise ConfigError(f"an explanation cannot be gathered by {by!r}. {suggest(str(by), VIEWS)}")
        depth = {"field": 0, "group": 1, "event": self._places.levels, "value": None}[by]
        gathered: defaultdict[tuple[Position, str], list[Part]] = defaultdict(list)
        for part in self._parts:
            position = part.position[:depth]
            gathered[position, part.field if by == "value" or not position else ""].append(part)
        in_order = sorted(gathered.items(), key=lambda item: item[0][0])
        return [self._row(by, position, field, parts) for (position, field), parts in in_order]

    def to_frame(self, by: str = "event", library: str | None = None) -> Any:
        """`rows` as a data frame, in which ids and times have the data's own types.

        Args:
            by: As for `rows`.
            library: 'pandas', which is the default, 'polars' or 'arrow'.
        """
        return frame_of(self._columns(by), library)

    def write(self, output: str | os.PathLike[str], by: str = "event") -> None:
        """Write the table or the picture to a file.

        Args:
            output: A .csv or .parquet file for the table, or a .png, .svg or .pdf file for the picture.
            by: As for `rows`. The picture shows fields, events and groups together.
        """
        if (suffix := Path(output).suffix.lower()) in (".csv", ".parquet"):
            write_table(self._columns(by), Path(output))
        elif suffix in (".png", ".svg", ".pdf"):
            plots.plot_explanation(self.heading, self._panels(), Path(output))
        else:
            raise ConfigError(f"{output} must end in .csv or .parquet for a table, or .png, .svg or .pdf for a picture")

    def plot(self) -> Any:
        """The picture, as a matplotlib figure. In a notebook, an explanation also shows as this by itself."""
        return plots.plot_explanation(self.heading, self._panels(), None)

    def table(self, by: str = "event", top: int = 10) -> str:
        """The rows that moved the prediction most, as text.

        Args:
            by: As for `rows`.
            top: How many rows to show. The others are summed.
        """
        rows = sorted(self.rows(by), key=lambda row: -abs(row["attribution"]))
        shown = [(f"{row['attribution']:+.4g}", self._label(row)) for row in rows[: require_count("top", top)]]
        if rest := rows[top:]:
            shown.append((f"{sum(row['attribution'] for row in rest):+.4g}", f"({len(rest):,} more)"))
        return "\n".join(tabulate(("moved by", by), shown))

    def __str__(self) -> str:
        return "\n\n".join([self.heading, self.table("field"), self.table("event")])

    __repr__ = __str__

    def _repr_png_(self) -> bytes | None:
        return self.plot()._repr_png_() if find_spec("matplotlib") else None

    @property
    def heading(self) -> str:
        """A sentence that says what is explained."""
        what = self.target if self.label is None else f"the probability that {self.target} is {self.label}"
        return escaped(f"Sample {self.id}: {what} is {self.prediction:.4g}, from a baseline of {self.baseline:.4g}.")

    def _row(self, by: str, position: Position, field: str, parts: Sequence[Part]) -> dict[str, Any]:
        """The row that sums some parts. A column of the data that has the name of one of its keys gains a '_'."""
        attribution = {"attribution": sum(part.attribution for part in parts)}
        if by == "field":
            return {"field": field} | attribution
        texts: dict[str, list[str]] = {}
        for part in parts if by == "group" else sorted(parts, key=lambda part: -abs(part.attribution)):
            of_field = texts.setdefault(part.field, [])
            if part.text:
                of_field.append(part.text)
        if len(texts) == 1:
            field, said = parts[0].field, " ".join(*texts.values())
        else:
            said = ", ".join(" ".join([name, *each]) for name, each in texts.items() if each or by != "group")
        keys = self._places.keys.get(position[: self._places.levels], {})
        own = {"position": list(position), "field": field or None, "value": said} | attribution
        return {f"{name}_" if name in own else name: cell for name, cell in keys.items()} | own

    def _columns(self, by: str) -> dict[Column, list[Any]]:
        rows = self.rows(by)
        own = {"position": "BIGINT[]", "field": "VARCHAR", "value": "VARCHAR", "attribution": "DOUBLE"}
        found = dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
        cells = {name: [row.get(name) for row in rows] for name in found or own}
        types = {
            name: own.get(name) or self._places.types.get(name) or type_of_cells(each) for name, each in cells.items()
        }
        return {Column(name, types[name]): each for name, each in cells.items()}

    def _panels(self) -> dict[str, list[tuple[str, float]]]:
        """The labelled attributions of each panel of the picture."""
        groups = [row for row in self.rows("group") if row["position"]]
        views = {"field": self.rows("field"), "group": groups, "event": self.rows("event")}
        return {
            by: [(self._label(row, is_brief=by == "group"), row["attribution"]) for row in rows]
            for by, rows in views.items()
            if rows
        }

    def _label(self, row: dict[str, Any], is_brief: bool = False) -> str:
        """A row in a few words: its time, or else its ids or position; and unless `is_brief`, what it holds."""
        ids = [name for name in row if name not in ("row", "position", "field", "value", "attribution")]
        ids = [name for name in ids if name in self._places.order] or ids
        keys = [str(row[name]) if as_number(row[name]) is None else f"{name} {row[name]}" for name in ids]
        place = " ".join(keys) or "".join(f"[{at}]" for at in row.get("position", ()))
        held = " ".join(filter(None, [row.get("field"), row.get("value")]))
        return truncated(escaped(place if is_brief and keys else f"{place}  {held}".strip()), _LONGEST_TEXT)
