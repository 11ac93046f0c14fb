"""`History`: the reports of a training run."""

from typing import Any

from rgm.metrics.reports import Report
from rgm.readers.tables.writing import Column, frame_of


class History(list[Report]):
    """What `Model.fit` returns: a list with a `Report` for each pass (epoch) over each data set, in order."""

    def to_frame(self, library: str | None = None) -> Any:
        """A data frame with a row for each report: its `pass`, `data`, `samples`, `seconds`, `cost` and scores.

        Args:
            library: 'pandas', which is the default, 'polars' or 'arrow'.

        Example:
            history.to_frame().pivot(index="pass", columns="data", values="cost").plot()
        """
        columns: dict[Column, list[Any]] = {
            Column("pass", "BIGINT"): [each.pass_number for each in self],
            Column("data", "VARCHAR"): [each.data for each in self],
            Column("samples", "BIGINT"): [each.samples for each in self],
            Column("seconds", "DOUBLE"): [each.seconds for each in self],
            Column("cost", "DOUBLE"): [each.cost for each in self],
        }
        for name in dict.fromkeys(name for each in self for name in each.evaluators):
            columns[Column(name, "DOUBLE")] = [each.evaluators.get(name) for each in self]
        return frame_of(columns, library)
