"""Predictions as tables and files, under the user's own ids; and data frames wherever a file is taken."""

import csv
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rgm
from rgm.errors import ConfigError
from rgm.inference.digits import likeliest, written
from rgm.inference.json_lines import json_lines

CONFIG = """
[data]
format = "csv"
group_by = ["user", "basket"]
order_by = "time"
{data}

[inputs.item]

[layers.baskets]
type = "pooling"
input = {{ type = "embedding", input = "item", size = 4 }}
within = 1

[layers.states]
type = "simple_gru"
input = "baskets"
size = 4

{target}
"""
EACH_BASKET = '[targets.mood]\nper = "basket"\ninput = "states"'
EACH_USER = '[layers.last]\ntype = "last_seq"\ninput = "states"\n[targets.left]\ninput = "last"'
EVENTS = pd.DataFrame(
    {
        "user": np.array([2**63 + 1, 7, 2**63 + 1, 2**63 + 1], np.uint64),
        "basket": ["007", "07", "=1+1", "007"],
        "time": pd.to_datetime(["2024-01-02", "2024-01-05", "2024-01-01", "2024-01-03"], utc=True),
        "item": ["tea", "jam", "tea", "bun"],
        "mood": ["@glad", "-1", "-1", "@glad"],
    }
)
USERS = pd.DataFrame(
    {
        "user": np.array([7, 2**63 + 1, 7], np.uint64),
        "at": pd.to_datetime(["2024-02-01", "2024-01-03", "2024-01-01"]),
        "left": [True, False, True],
    }
)


def model_of(folder, target, data="", **tables):
    (folder / "model.toml").write_text(CONFIG.format(data=data, target=target))
    return rgm.from_config("model.toml", **tables)


@pytest.fixture
def by_basket(folder):
    return model_of(folder, EACH_BASKET, train_data=EVENTS)


@pytest.fixture
def by_user(folder):
    return model_of(folder, EACH_USER, 'cutoff = "at"', train_data=USERS, events=EVENTS)


def test_a_row_for_each_step_joins_to_the_data(by_basket):
    table, records = by_basket.predict_table(EVENTS.drop(columns="mood"), "states"), by_basket.predict(EVENTS, "states")
    assert list(table) == ["user", "basket", "step", "mood", "mood_probability_-1", "mood_probability_@glad", "states"]
    assert table[["basket", "step"]].values.tolist() == [["=1+1", 0], ["007", 1], ["07", 0]]
    assert table.user.dtype == EVENTS.user.dtype and len(EVENTS.merge(table, on=["user", "basket"])) == len(EVENTS)
    assert list(table["mood_probability_-1"]) == [step["-1"] for each in records for step in each["mood_probabilities"]]
    assert list(map(list, table.states)) == [step for each in records for step in each["layers"]["states"]]


def test_the_last_step_alone(by_basket):
    steps, last = by_basket.predict_table(EVENTS), by_basket.predict_table(EVENTS, last=True)
    wanted = steps.groupby("user", sort=False).tail(1).drop(columns=["basket", "step"]).reset_index(drop=True)
    pd.testing.assert_frame_equal(last, wanted)
    assert [record["mood"] for record in by_basket.predict(EVENTS, last=True)] == list(last.mood)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_a_table_is_of_the_datas_library_and_types(by_user, convert):
    users = convert(USERS)
    table = by_user.predict_table(users, events=convert(EVENTS))
    assert type(table) is type(users)
    assert table.select(["user", "at"]).equals(users.select(["user", "at"]))
    assert pa.table(table).schema.field("left").type == pa.bool_()
    with pytest.raises(ConfigError, match="Did you mean 'polars'"):
        by_user.predict_table(users, library="polar")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("kind", ["string[pyarrow]", "category"])
def test_text_ids_and_time_zones_keep_their_types(folder, convert, kind):
    target = '[layers.each]\ntype = "embedding"\ninput = "item"\nsize = 2\n[targets.mood]\ninput = "each"'
    texts = {name: EVENTS[name].astype(str).astype(kind) for name in ("user", "basket")}
    events, keys = convert(EVENTS.assign(time=EVENTS.time.dt.tz_convert("Asia/Tokyo"), **texts)), [*texts, "time"]
    table = model_of(folder, target, train_data=events).predict_table(events)
    assert table.select(keys).schema == events.select(keys).schema
    rows = pa.table(events).select(keys).to_pylist()
    assert pa.table(table).select(keys).to_pylist() == [rows[at] for at in (2, 0, 3, 1)]


def test_dates_join_in_pandas(by_user):
    users = USERS.assign(at=USERS["at"].dt.date)
    assert len(users.merge(by_user.predict_table(users, events=EVENTS), on=["user", "at"])) == len(users)


def test_recommended_ids_are_numbers_if_the_datas_are(folder):
    events = EVENTS.assign(item=[31, 5, 31, 12])
    target = '[targets.next]\ninput = "states"\ncolumn = "item"\nvocabulary = "item"\nnext_step = true\n'
    model = model_of(folder, target + 'kind = "categories"\nper = "basket"', train_data=events)
    table = model.predict_table(events, library="polars", last=True, top=3)
    assert table.schema["next"] == pl.List(pl.Int64) and sorted(table["next_top"][0]) == [5, 12, 31]


def test_predictions_never_replace_their_input(by_user, folder):
    USERS.to_csv("users.csv")
    EVENTS.to_csv("events.csv")
    for name in ("users.csv", "events.csv"):
        with pytest.raises(rgm.RgmError, match="would replace their own input"):
            by_user.predict_to_file("users.csv", folder / name, events="events.csv")


def test_a_layer_is_drawn_over_the_events_that_are_given(by_user, folder):
    by_user.plot("states", USERS, sample=2, output="own.png")
    by_user.plot("states", USERS, events=EVENTS.assign(item="jam"), sample=2, output="other.png")
    assert (folder / "own.png").read_bytes() != (folder / "other.png").read_bytes()


def test_the_command_writes_each_kind_of_file(by_user, cli, folder):
    by_user.save("saved")
    USERS.drop(columns="left").to_parquet("users.parquet")
    EVENTS.to_csv("events.csv")
    predict = "predict", "--init_model_path=saved", "--input=users.parquet", "--events=events.csv"
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        assert cli(*predict, "--output", name).stdout == ""
    assert (folder / "out.jsonl").read_text() == cli(*predict).stdout
    records = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
    assert [(each["id"], each["cutoff"][:10]) for each in records[1:]] == [(2**63 + 1, "2024-01-03"), (7, "2024-01-01")]
    table = pd.read_parquet("out.parquet")
    assert list(table.left_probability_true) == [each["left_probabilities"]["true"] for each in records]
    pd.testing.assert_frame_equal(table[["user", "at"]], USERS[["user", "at"]])
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", parse_dates=["at"]), table, check_dtype=False)
    assert "ends in .jsonl, .csv or .parquet" in cli(*predict, "--output=out.xlsx", fails=True).stderr


def test_a_failure_leaves_the_earlier_file(by_basket, folder):
    (folder / "out.csv").write_text("earlier")
    with pytest.raises(rgm.DataError):
        by_basket.predict_to_file(EVENTS.drop(columns="item"), "out.csv")
    assert (folder / "out.csv").read_text() == "earlier"


def test_text_stays_text_in_a_spreadsheet(by_basket, folder):
    by_basket.parameters["_mood_prediction.wbias"] = np.array([[0, 50]], np.float32)
    by_basket.predict_to_file(EVENTS, "out.csv")
    rows = list(csv.DictReader((folder / "out.csv").read_text().splitlines()))
    assert [(row["basket"], row["mood"]) for row in rows] == [("'=1+1", "'@glad"), ("007", "'@glad"), ("07", "'@glad")]
    assert by_basket.predict_table(EVENTS).basket[0] == "=1+1"


def test_events_keep_their_row(folder):
    target = '[layers.each]\ntype = "embedding"\ninput = "item"\nsize = 2\n[targets.mood]\ninput = "each"'
    table = model_of(folder, target, train_data=EVENTS).predict_table(EVENTS)
    keys = ["user", "basket", "time"]
    assert list(table.row) == [2, 0, 3, 1]
    assert table[keys].values.tolist() == EVENTS.iloc[table.row][keys].values.tolist()


def test_records_keep_their_ids(by_basket):
    assert [each["id"] for each in by_basket.predict(EVENTS.to_dict("records"))] == [2**63 + 1, 7]


def test_frames_train_and_are_scored_as_files_are(folder):
    EVENTS.to_csv("events.csv")
    USERS.to_csv("users.csv")
    costs = []
    for users, events in ((USERS, pl.from_pandas(EVENTS)), ("users.csv", "events.csv")):
        overrides = {"layers.states.size": np.int64(6), "data.order_by": ["time"], "data.held_out": None}
        model = model_of(
            folder, EACH_USER, 'cutoff = "at"\nheld_out = 0.5', train_data=users, events=events, overrides=overrides
        )
        model.fit(users, events=events, num_passes=2)
        costs.append(model.evaluate(users, events=events)["cost"])
        assert len(model.predict(users, "last")[0]["layers"]["last"]) == 6
    assert costs[0] == costs[1]


@pytest.mark.parametrize("records", [[], [{"id": 1, "p": [{"id": 0.5}, {"id": 1}]}, {"id": '}, {"id": \n', "p": []}]])
def test_each_record_is_one_line(records):
    assert list(map(json.loads, json_lines(records).splitlines())) == records


@pytest.mark.parametrize("options", [{}, {"top": 1}, {"last": True}, {"layers": ["states", "item"], "batch_size": 1}])
def test_lines_from_columns_are_those_of_the_records(by_user, folder, options):
    events = EVENTS.assign(mood=['"%s"\n\\', "\u2028é", "id", '"%s"\n\\'])
    by_mood = model_of(folder, EACH_BASKET, train_data=events)
    for model, data, related in ((by_mood, events, {}), (by_user, USERS, {"events": EVENTS})):
        model.predict_to_file(data, "out.jsonl", **options, **related)
        assert (folder / "out.jsonl").read_bytes() == json_lines(model.predict(data, **options, **related))


def test_probabilities_are_written_as_python_writes_them():
    near_powers = (10.0 ** np.arange(-44, 39)).astype(np.float32).view(np.int32)[:, None] + np.arange(-5, 6)
    bits = np.concatenate([[0], near_powers.ravel(), np.random.default_rng(0).integers(0, 0x7F800000, 100_000)])
    given = bits.astype(np.int32).view(np.float32)
    values = likeliest(np.append(given, -given)[:, None], 1)[1].ravel()
    assert written(values) == list(map(repr, values.tolist()))
