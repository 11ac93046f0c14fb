"""One table gives the same batches from every kind of file and data frame, whatever the order of its rows."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reading import assert_same_fields, jsonl, read, whole

import rgm
from rgm.errors import DataError
from rgm.readers import Encoding, Field, Format, dataset, keys, read_records, store, times
from rgm.readers.source import Batching
from rgm.readers.tables import chunk, dictionary, sorting
from rgm.readers.tables.writing import Column, write_table

FORMAT = Format("csv", group_by=["user", "basket"], order_by="time")
FIELDS = [
    Field("code"),
    Field("size"),
    Field("gift"),
    Field("note", split="words"),
    Field("items", "categories", "code", per="basket"),
    Field("price", "numbers", scale="quantile", optional=True, flag_blanks=True),
    Field("time", "time"),
    Field("label", target=True, per="sample"),
]


def random_events(seed, count=200):
    """Each has a time of its own, so that their order is the same however they are shuffled."""
    random = np.random.default_rng(seed)
    users = random.integers(2**62, 2**62 + 12, count)
    table = {
        "user": users,
        "basket": random.choice(["a", "b", "c"], count),
        "time": pd.Timestamp("2023-12-20") + pd.to_timedelta(random.choice(40 * 86_400, count, replace=False), "s"),
        "code": random.choice(["007", "07", "7", "A-1"], count),
        "size": random.choice([1, 2, 11, np.nan], count),
        "gift": random.random(count) < 0.3,
        "note": random.choice(["", None, 'a "big", red; box', "two\nlines", "naïve ☃"], count),
        "price": np.where(random.random(count) < 0.1, np.nan, random.lognormal(size=count)),
        "label": users % 2,
    }
    return pd.DataFrame(table)


def saved(write, name):
    def save(frame, folder):
        write(frame, folder / name)
        return folder / name

    return save


def parts(frame, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    for number, start in enumerate(range(0, len(frame), 17)):
        frame[start : start + 17].to_parquet(path / f"part-{number}.parquet", index=False)


FORMS = {
    "tsv": saved(lambda frame, path: frame.to_csv(path, index=False, sep="\t"), "t.tsv"),
    "us times": saved(lambda frame, path: frame.to_csv(path, date_format="%m/%d/%Y %I:%M:%S %p"), "us.csv"),
    "day first": saved(lambda frame, path: frame.to_csv(path, date_format="%d/%m/%Y %H:%M:%S"), "uk.csv.gz"),
    "jsonl": saved(
        lambda frame, path: path.write_text(jsonl(*frame.astype({"time": str}).to_dict("records"))), "t.jsonl"
    ),
    "parquet": saved(lambda frame, path: frame.to_parquet(path), "t[1]*.parquet"),
    "parts": saved(parts, "parts"),
    "pandas": lambda frame, _: frame,
    "pandas, indexed": lambda frame, _: frame.convert_dtypes().astype({"code": "category"}).set_index("user"),
    "pandas, zoned": lambda frame, _: frame.assign(time=frame.time.dt.tz_localize(UTC).dt.tz_convert("Asia/Tokyo")),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "records": lambda frame, _: frame.to_dict("records"),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(tmp_path, monkeypatch, form, seed):
    events = random_events(seed)
    events.to_csv(tmp_path / "plain.csv", index=False)
    wanted = whole(Encoding.fit(FORMAT, FIELDS, tmp_path / "plain.csv")[0].open(tmp_path / "plain.csv"))
    data = FORMS[form](events.sample(frac=1, random_state=seed) if seed else events, tmp_path)
    found = whole(Encoding.fit(FORMAT, FIELDS, data)[0].open(data))
    order = np.array([list(map(str, found.ids)).index(user) for user in wanted.ids])
    assert_same_fields({name: value.take(order) for name, value in found.fields.items()}, wanted.fields, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_grouping_agrees_with_pandas(tmp_path, any_size, seed):
    events = random_events(seed)
    events.to_csv(tmp_path / "t.csv", index=False)
    _, batch, found = read(tmp_path / "t.csv", FORMAT, Field("code"), Field("price", "numbers", optional=True))
    ordered = events.sort_values("time")
    baskets = [ordered[ordered.user == user].groupby("basket", sort=False) for user in events.user.unique()]
    assert found["code"] == [[list(basket.code) for _, basket in each] for each in baskets]
    assert list(batch.ids) == list(map(str, events.user.unique()))
    prices = pd.concat(basket.price for each in baskets for _, basket in each)
    scaled = ((prices - prices.mean()) / prices.std(ddof=0)).fillna(0)
    np.testing.assert_allclose(batch.fields["price"].array[:, 0], scaled, atol=1e-6)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table, "parquet"])
def test_lists_and_structs_nest(tmp_path, convert):
    columns = {
        "visits": [[["a", "b"], []], [], [["c"]]],
        "turns": [[{"who": "x", "at": [1.5, 2.0]}], [{"who": "y", "at": [3.0, 4.0]}], []],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    data = tmp_path / "t.parquet" if convert == "parquet" else convert(columns)
    fields = Field("visits"), Field("turns.who"), Field("turns.at", "numbers", size=2, scale="none")
    assert read(data, Format("parquet"), *fields)[2] == {
        "visits": columns["visits"],
        "turns.who": [["x"], ["y"], []],
        "turns.at": [[[1.5, 2]], [[3, 4]], []],
    }


def test_less_usual_types():
    table = pa.table(
        {
            "id": pa.array([2**64 - 1, 2**64 - 2], pa.uint64()),
            "price": [Decimal("1.50"), Decimal("-2.25")],
            "wait": [timedelta(minutes=2), timedelta(days=1)],
            "day": [datetime(2024, 2, 29).date(), datetime(1900, 1, 1).date()],
            "half": pa.array([0.1, 2], pa.float32()),
            "nothing": [None, None],
        }
    )
    numbers = [Field(name, "numbers", scale="none") for name in ("price", "wait")]
    _, batch, found = read(table, Format("parquet"), *numbers, Field("day"), Field("half"), Field("nothing"))
    assert list(batch.ids) == [2**64 - 1, 2**64 - 2]
    assert found == {
        "price": [1.5, -2.25],
        "wait": [120, 86_400],
        "day": ["2024-02-29", "1900-01-01"],
        "half": ["0.1", "2.0"],
        "nothing": ["", ""],
    }


def test_a_pandas_column_of_mixed_objects_loses_nothing():
    frame = pd.DataFrame({"x": [1] * 3000 + ["007", 2.5, None, True]})
    assert read(frame, Format("csv"), Field("x"))[2]["x"][-5:] == ["1", "007", "2.5", "", "True"]


@pytest.mark.parametrize("gather", [set, frozenset, tuple, pd.Series.unique, lambda cells: np.array(list(cells))])
def test_any_collection_in_a_pandas_cell_is_a_list(gather):
    frame = pd.DataFrame({"x": [gather(pd.Series(cells)) for cells in (["jam", "tea"], ["bun"])]})
    assert read(frame, Format("csv"), Field("x"))[2]["x"] == [["jam", "tea"], ["bun"]]


def test_types_that_only_pandas_has():
    frame = pd.DataFrame(
        {
            "user": "a",
            "month": pd.PeriodIndex(["2024-10", "2024-02"], freq="M"),
            "band": pd.cut([7, np.nan], [0, 5, 10]),
            "flag": pd.arrays.SparseArray([1, 0]),
            "unread": 1j,
        },
        index=[3, 3],
    )
    found = read(frame, Format("csv", group_by="user", order_by="month"), Field("band"), Field("flag"))[2]
    assert found == {"band": [["", "(5, 10]"]], "flag": [["0", "1"]]}


def test_the_result_of_a_query_is_a_table():
    assert read(duckdb.sql("SELECT 'tea' AS x"), Format("csv"), Field("x"))[2] == {"x": ["tea"]}


def test_partitions_are_columns(tmp_path):
    pd.DataFrame({"shop": ["007", "12"], "x": ["a", "b"]}).to_parquet(tmp_path / "t", partition_cols=["shop"])
    assert read(tmp_path / "t", Format("parquet"), Field("shop"), Field("x"))[2] == {
        "shop": ["007", "12"],
        "x": ["a", "b"],
    }


@pytest.mark.parametrize("name", ['a"; DROP TABLE cells; --', "it's $1 {0}", "rowid", "c0", "select"])
@pytest.mark.parametrize("form", ["tsv", "parquet", "pandas", "polars"])
def test_names_and_cells_are_never_taken_for_sql(tmp_path, form, name):
    data = FORMS[form](pd.DataFrame({"other": [1, 2], name: [name, "b"]}), tmp_path)
    assert read(data, Format("csv"), Field("x", column=name))[2] == {"x": [name, "b"]}


def test_a_bad_cell_of_a_frame_is_placed():
    with pytest.raises(DataError, match=r"the data, row 3: field 'x': '7 kg' is not a number"):
        read(pl.DataFrame({"x": ["1", "2", "7 kg"]}), Format("csv"), Field("x", "numbers"))
    with pytest.raises(DataError, match=r"the data: there is no column 'y'\. Choose from: x"):
        read(pl.DataFrame({"x": [1]}), Format("csv"), Field("y"))


def test_what_is_not_a_table_is_refused_by_name(tmp_path):
    pd.DataFrame({"x": range(999)}).to_parquet(tmp_path / "cut.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "cut.parquet").read_bytes()[:-20])
    (tmp_path / "book.xlsx").write_bytes(b"PK\3\4" + bytes(30))
    pd.DataFrame({"x": [1]}).to_feather(tmp_path / "t.feather")
    problems = {"cut.parquet": "cannot read", "book.xlsx": "a workbook", "t.feather": "Feather", "": "book.xlsx is not"}
    for name, problem in problems.items():
        with pytest.raises(DataError, match=problem):
            list(read_records(tmp_path / name, Format("csv")))


def test_files_and_polars_need_neither_pandas_nor_pyarrow(tmp_path):
    events = random_events(0)
    events.to_csv(tmp_path / "t.csv", index=False)
    events.to_parquet(tmp_path / "t.parquet")
    script = """if True:
        import sys
        sys.modules.update(pandas=None, pyarrow=None)
        import polars
        from rgm.readers import Encoding, Field, Format, store
        store.BLOCK = 5
        for data in ("t.csv", "t.parquet", polars.read_parquet("t.parquet")):
            format = Format("csv", group_by="user", order_by="time")
            print(Encoding.fit(format, [Field("code"), Field("time", "time")], data)[1].sample_count)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["12"] * 3, "")


def test_a_corpus_on_disk_gives_the_same_shuffled_batches(monkeypatch):
    monkeypatch.setattr(dataset, "GATHERED_ROWS", 30)
    monkeypatch.setattr(dataset, "GATHERED_BYTES", 4000)
    in_memory = Encoding.fit(FORMAT, FIELDS, random_events(0))[1]
    monkeypatch.setattr(store, "IN_MEMORY", 64)
    on_disk = Encoding.fit(FORMAT, FIELDS, random_events(0))[1]
    assert store.mapped_size(on_disk.columns["time"]) and not store.mapped_size(in_memory.columns["time"])
    for one, other in zip(in_memory.batches(Batching(1)), on_disk.batches(Batching(1)), strict=True):
        assert_same_fields(one.fields, other.fields)


def test_a_large_table_has_each_id_and_each_day_read_once(monkeypatch, write):
    monkeypatch.setattr(chunk, "MOST_ROWS", 10)
    seen, codes, readings = [], keys.GroupReader._codes, times.TimeParser._readings
    monkeypatch.setattr(keys.GroupReader, "_codes", lambda self, cells: seen.extend(cells) or codes(self, cells))
    monkeypatch.setattr(
        times.TimeParser, "_readings", lambda self, *given: seen.append(given[0]) or readings(self, *given)
    )
    users = [f"u{n * n % 23}" for n in range(60)]
    path = write("user,time\n" + "".join(f"{user},2024-05-01 10:{n:02}\n" for n, user in enumerate(users)), "t.csv")
    train = Encoding.fit(Format("csv", group_by="user", order_by="time"), [Field("user")], path)[1]
    assert train.corpus.ids.tolist() == list(dict.fromkeys(users))
    assert sorted(seen) == ["2024-05-01 10:00", *sorted(set(users))]


@pytest.mark.parametrize("form", ["csv", "frame"])
@pytest.mark.parametrize("late", [[], ["b", "new", None, "a", "newer"]])
def test_the_quick_ways_to_parse_a_column_agree_with_the_join(monkeypatch, tmp_path, form, late):
    words = ["b", None, "a", "nan", "NULL", "it's", " a", "1", "1.0"] * 9 + late * 9
    data = pd.DataFrame({"word": words, "text": words, "size": np.resize(["1", "$2", "NA"], len(words))})
    if form == "csv":
        data.to_csv(data := tmp_path / "t.csv", index=False)
    fields = [Field("word"), Field("text", split="characters"), Field("size", "numbers", optional=True)]
    monkeypatch.setattr(chunk, "MOST_ROWS", 20)
    monkeypatch.setattr(dictionary, "_PART", 7)
    quick = Encoding.fit(Format("csv"), fields, data)[1].corpus
    monkeypatch.undo()
    monkeypatch.setattr(dictionary, "FEW_CELLS", 0)
    monkeypatch.setattr(chunk, "FEW_ROWS", 0)
    joined = Encoding.fit(Format("csv"), fields, data)[1].corpus
    assert quick.words == joined.words
    assert_same_fields(quick.columns, joined.columns)


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 3000])
@pytest.mark.parametrize("in_memory", [True, False])
def test_rows_sort_as_numpy_sorts_them(monkeypatch, count, in_memory):
    monkeypatch.setattr(store, "BLOCK", 1000 if in_memory else 15)
    random = np.random.default_rng(count)
    ids, seconds = random.integers(0, 9, count, np.int32), 1.7e9 + random.integers(0, 50, count)
    extremes = random.choice([-3e38, -1.5, -5e-324, -0.0, 0.0, 5e-324, 0.1, 1, 2.0**53, 3e38], count)
    for by in ([ids], [ids * 0], [ids, seconds], [ids, extremes, -seconds], [extremes, random.normal(size=count)]):
        np.testing.assert_array_equal(sorting.stable_order(by), np.lexsort(by[::-1]))


def test_a_later_chunk_has_its_blank_dates_found_and_its_faults_placed(monkeypatch, write):
    monkeypatch.setattr(chunk, "MOST_ROWS", 4)
    text, format = "user,time\n" + "a,2024-05-01\nb,1900-01-01\n" * 6, Format("csv", group_by="user", order_by="time")
    fields = [Field("time", "time", missing=["1900-01-01"], optional=True)]
    blank = np.isnan(Encoding.fit(format, fields, write(text, "t.csv"))[1].corpus.columns["time"].array[:, 0])
    assert blank.tolist() == [False] * 6 + [True] * 6
    with pytest.raises(DataError, match="line 15: column 'user': the id is blank"):
        Encoding.fit(format, fields, write(text + "c,2024-05-01\n,2024-05-01\n", "t.csv"))


def test_a_frame_is_refused_where_only_records_are_taken(folder):
    Path("moods.csv").write_text("text,label\n" + "fine tea,glad\ncold tea,sad\n" * 5)
    with pytest.raises(DataError, match="expected a list of records, found a data frame"):
        rgm.from_config(rgm.init("moods.csv")).encode(pd.DataFrame({"text": ["tea"]}))


@pytest.mark.parametrize(
    ("kind", "cells", "written"),
    [("DOUBLE", [1.5, -2.0], ["1.5", "-2.0"]), ("VARCHAR", ["=1+1", "-2.5", "a-b"], ["'=1+1", "-2.5", "a-b"])],
)
def test_a_csv_is_written_with_or_without_text_to_guard(tmp_path, kind, cells, written):
    write_table({Column("x", kind): cells}, path := tmp_path / "table.csv")
    assert path.read_text("utf-8").splitlines() == ["x", *written]
