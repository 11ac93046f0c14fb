"""A user of an exported file, who knows only its metadata: from a table's rows to inputs, and from outputs to lists."""

import json
import math
import re
import unicodedata
from datetime import UTC, datetime
from itertools import accumulate, pairwise

import numpy as np
import onnxruntime


class Client:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.about = json.loads(self.session.get_modelmeta().custom_metadata_map["rgm"])
        self.grouping = self.about.get("grouping")

    def run(self, feed):
        """Each output as nested lists."""
        found = dict(zip((x.name for x in self.session.get_outputs()), self.session.run(None, feed), strict=True))
        nested = {}
        for name, facts in self.about["outputs"].items():
            nested[name] = found[name].tolist()
            for level in reversed(range(facts["depth"])):
                nested[name] = [nested[name][a:b] for a, b in pairwise(found[f"{name}_offsets_{level}"])]
        return nested

    def samples(self, rows):
        """The rows of each sample, which are dicts that hold the columns of all tables."""
        groups = self.grouping["groups"]
        return self._gathered(rows, groups[0]) if groups else [[row] for row in rows]

    def feed(self, samples):
        """The inputs for some samples."""
        feed = {}
        for name, facts in self.about["inputs"].items():
            shape = self.about["inputs"][facts.get("beside", name)]
            items = [self._value({**shape, **facts}, self._seen(rows), rows, shape["levels"]) for rows in samples]
            for level in range(shape["depth"]):
                if "beside" not in facts:
                    feed[f"{name}_offsets_{level}"] = np.array([0, *accumulate(map(len, items))])
                items = [item for each in items for item in each]
            feed[name] = np.array(items, object if facts["holds"] == "strings" else np.float64)
        return feed

    def _seen(self, rows):
        order, cutoff = self.grouping["order_by"], self.grouping.get("cutoff")
        seen = [row for row in rows if not cutoff or number(row[order[0]]) < number(row[cutoff])]
        return sorted(seen, key=lambda row: [number(row[column]) for column in order])

    def _gathered(self, rows, group):
        groups, about = {}, self.grouping
        for place, row in enumerate(rows):
            if group == "window" and "window" in about:
                key = (number(row[about["order_by"][0]]) - about["window_start"]) // about["window"]
            else:
                key = place if group == "row" else row.get(group)
            groups.setdefault(key, []).append(row)
        return list(groups.values())

    def _value(self, facts, rows, whole, levels):
        if levels and levels[0] in ("row", *self.grouping["groups"]):
            return [self._value(facts, part, part, levels[1:]) for part in self._gathered(rows, levels[0])]
        cells = [next((row[name] for row in rows or whole if row[name] != ""), "") for name in facts["columns"]]
        if facts["holds"] == "numbers" and not levels and "vector" not in facts:
            return list(map(number, cells))
        return self._cell(facts, cells[0], levels)

    def _cell(self, facts, cell, levels):
        if not levels:
            if facts["holds"] == "numbers":
                return list(map(number, cell if "vector" in facts else [cell]))
            return number(cell) if facts["holds"] == "times" else str(cell)
        if levels[0] in ("list", "cell"):
            parts = cell if levels[0] == "list" else [cell]
        else:
            text, rule = unicodedata.normalize("NFC", cell).strip(), self.about["splitting"].get(levels[0])
            if levels[0] == "separator":
                parts = text.split(facts["separator"])
            else:
                parts = re.findall(rule["find"], text) if "find" in rule else re.split(rule["split"], text)
            parts = parts if levels[0] == "characters" else [part.strip() for part in parts if part.strip()]
        return [self._cell(facts, part, levels[1:]) for part in parts]


def number(cell):
    try:
        return math.nan if cell == "" else float(cell)
    except ValueError:
        return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()


def assert_close(found, wanted, where=""):
    if isinstance(wanted, list) and not (wanted and isinstance(wanted[0], float)):
        assert len(found) == len(wanted), where
        for place, pair in enumerate(zip(found, wanted, strict=True)):
            assert_close(*pair, f"{where}[{place}]")
    elif isinstance(wanted, list | float):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=where)
    else:
        assert found == wanted, where
