"""Samples with their events in a second table, cutoffs, lookup tables, windows, and time as an input."""

import logging

import numpy as np
import pandas as pd
import pytest
from reading import assert_same_fields, read, whole

from rgm.errors import ConfigError, DataError
from rgm.readers import Encoding, Field, Format

VISITS = Format("csv", group_by="user", order_by="time")
AS_OF = Format("csv", group_by="user", order_by="time", cutoff="at")
LABEL = Field("label", target=True)
EVENTS = "user,time,item\nb,2024-01-03,z\na,2024-01-02,y\nx,2024-01-01,w\na,2024-01-01,x\n"


def test_samples_keep_their_order_and_may_have_no_events(write, caplog):
    caplog.set_level(logging.INFO)
    samples, events = write("user,age,label\nc,30,1\na,40,0\nb,50,1\n", "s.csv"), write(EVENTS, "e.csv")
    age = Field("age", "numbers", scale="none")
    encoding, batch, found = read(samples, VISITS, Field("item"), age, LABEL, events=events)
    assert found == {"item": [[], ["x", "y"], ["z"]], "age": [30, 40, 50], "label": ["1", "0", "1"]}
    assert list(batch.ids) == ["c", "a", "b"] and "w" not in encoding.names("item")
    assert f"line 2: the id 'c' has no events in {events}. Samples with none: 1 of 3." in caplog.text
    assert "left out: 1, with 1 events" in caplog.text
    with pytest.raises(DataError, match="--events"):
        encoding.open(samples)


def test_ids_match_however_they_are_spelt(write):
    events = pd.DataFrame({"user": [11.0, 7.0], "time": [1, 2], "item": ["x", "y"]})
    assert read(write("user\n7\n007\n11\n"), VISITS, Field("item"), events=events)[2] == {"item": [["y"], [], ["x"]]}
    with pytest.raises(DataError, match="spell their ids alike"):
        read(write("user\nU7\n"), VISITS, Field("item"), events=events)


def test_one_id_is_a_sample_at_many_times(write):
    samples = write("user,at\na,2024-01-03\na,2024-01-02\na,2024-01-01\nb,2024-01-03 00:00:00.000000001\n", "s.csv")
    found = read(samples, AS_OF, Field("item"), events=write(EVENTS, "e.csv"))[2]
    assert found == {"item": [["x", "y"], ["x"], [], ["z"]]}


def random_tables(random, count=150):
    day = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(30), "D")
    events = {
        "user": random.integers(0, 9, count),
        "basket": random.integers(0, 4, count),
        "time": random.choice(day, count),
        "item": random.choice(list("abcdefgh"), count),
        "value": random.normal(size=count),
    }
    samples = {"user": np.arange(16) % 8, "at": random.choice(day, 16), "label": np.arange(16) % 2}
    return pd.DataFrame(samples), pd.DataFrame(events)


@pytest.mark.parametrize("seed", range(4))
def test_no_event_at_or_after_a_cutoff_changes_any_input(any_size, seed):
    random = np.random.default_rng(seed)
    samples, events = random_tables(random)
    format = Format("csv", group_by=["user", "basket"], order_by="time", cutoff="at", window="3d" if seed % 2 else None)
    fields = [
        Field("item"),
        Field("items", "categories", "item", per="basket"),
        Field("value", "numbers", scale="quantile" if seed < 2 else "standard", scale_by="item"),
        Field("time", "time"),
        Field("opened", "time", "time", per="basket"),
        LABEL,
    ]

    def changed_from(limits):
        late = ~(events.time < events.user.map(limits))
        others = events[late].sample(frac=2, replace=True, random_state=seed).assign(item="new", value=1e6, basket=0)
        return pd.concat([others, events[~late]])

    # What none of an id's samples sees is not fitted on either.
    encoding = Encoding.fit(format, fields, samples, events=events)[0]
    other = Encoding.fit(format, fields, samples, events=changed_from(samples.groupby("user")["at"].max()))[0]
    assert other.to_json() == encoding.to_json()
    wanted = whole(encoding.open(samples, events=events)).fields
    for half in (slice(0, 8), slice(8, 16)):
        found = whole(encoding.open(samples, events=changed_from(samples[half].set_index("user")["at"]))).fields
        assert_same_fields(
            *({name: x.slice(half.start, half.stop) for name, x in each.items()} for each in (found, wanted))
        )
        assert found["item"].tolist() != wanted["item"].tolist()  # the other half sees some of them
    seen = [
        ((events.user == user) & (events.time < at)).sum() for user, at in zip(samples.user, samples["at"], strict=True)
    ]
    assert np.diff(wanted["item"].row_offsets()).tolist() == seen


@pytest.mark.parametrize(
    ("samples", "problem"),
    [
        ("user,at\na,2024-01-03\nb,\n", "line 3: column 'at': the cell is blank, so the sample has no cutoff"),
        ("user,at\na,17\n", "must both be dates, or both be numbers"),
        ("user,at\na,01/02/2024\n", "line 2: dates in 'at' may be day/month or month/day"),
        ("user,when\na,2024-01-03\n", "there is no column 'at'"),
        ("user,at\n,2024-01-03\n", "line 2: column 'user': the id is blank"),
    ],
)
def test_a_bad_sample_is_placed(write, samples, problem):
    with pytest.raises(DataError, match=problem):
        read(write(samples, "s.csv"), AS_OF, Field("item"), events=write(EVENTS, "e.csv"))


def test_a_lookup_table_adds_its_columns(write, caplog):
    products = write("item,aisle,price\nx,fruit,2\ny,tea,3\ny,coffee,4\nunsold,soap,5\n", "p.csv")
    users = pd.DataFrame({"id": ["a", "b", "x"], "town": ["Ayr", "Bath", "Cork"]})
    fields = Field("aisle"), Field("price", "numbers", scale="none", optional=True), Field("town", per="sample")
    encoding, _, found = read(write(EVENTS), VISITS, *fields, join={"item": products, "user": users})
    assert found == {
        "aisle": [[""], ["fruit", "tea"], [""]],
        "price": [[0], [2, 3], [0]],
        "town": ["Bath", "Ayr", "Cork"],
    }
    assert f"match no row in {products}, so its columns are blank: 2, such as 'z', in 2 rows" in caplog.text
    assert f"match several rows in {products}, of which the first is used: 1, such as 'y', in 1 rows" in caplog.text
    assert whole(encoding.open(write(EVENTS), join=[users, products])).fields["town"].array.all()
    with pytest.raises(DataError, match=r"in training it was joined on 'item'.*--join"):
        encoding.open(write(EVENTS), join=users)


def test_a_column_that_a_lookup_table_cannot_add_is_reported(write, caplog):
    products = pd.DataFrame({"item": ["x"], "time": ["1999-01-01"], "aisle": ["tea"]})
    read(write(EVENTS), VISITS, Field("aisle"), join=products)
    assert "are read from there, and not from the lookup table: 'time'." in caplog.text
    with pytest.raises(DataError, match=r"^cannot join the lookup table: it has no rows"):
        read(write(EVENTS), VISITS, Field("aisle"), join=products[:0])


def test_a_lookup_table_has_its_own_decimal_mark(write):
    events, prices = write("user;time;item;kg\na;1;x;1,5\n"), write("item,price\nx,1.250\n", "p.csv")
    fields = [Field(name, "numbers", scale="none") for name in ("kg", "price")]
    assert read(events, VISITS, *fields, join=prices)[2] == {"kg": [[1.5]], "price": [[1.25]]}


def test_there_may_be_no_events_at_all_after_training(write):
    samples, aisles = write("user\na\n", "s.csv"), write("item,aisle\nx,tea\n", "p.csv")
    encoding = read(samples, VISITS, Field("aisle"), events=write(EVENTS), join=aisles)[0]
    for events in (write("", "none.jsonl"), write("user,time,item\n", "none.csv")):
        assert whole(encoding.open(samples, events=events, join=aisles)).fields["aisle"].tolist() == [[]]
    with pytest.raises(DataError, match=r"no column 'iten' in .*s\.csv or .*data\.txt\. Did you mean 'item'"):
        read(samples, VISITS, Field("iten"), events=write(EVENTS))


def test_a_bad_lookup_is_placed(write):
    with pytest.raises(DataError, match=r"line 3: field 'price': 'free' is not a number.*p\.csv, line 2"):
        price = Field("price", "numbers", optional=True)
        read(write(EVENTS), VISITS, price, join=write("item,price\ny,free\n", "p.csv"))
    with pytest.raises(DataError, match="shares no column"):
        read(write(EVENTS), VISITS, Field("item"), join=write("sku,price\ny,1\n", "p.csv"))


@pytest.mark.parametrize(
    ("window", "times", "lengths"),
    [
        ("2h", ["2024-01-01 01:59:59.9", "2024-01-01 02:00", "2024-01-01 03:59", "2024-01-09 00:00"], [1, 2, 1]),
        ("1w", ["2024-01-07 23:00", "2024-01-08 00:00", "2024-01-14 12:00"], [1, 2]),  # the 8th was a Monday
        (0.1, [0.1, 0.2, 0.3, 0.35, 0.6, 0.7, 0.79], [1, 1, 2, 1, 2]),
        (0.01, [0.28, 0.29, 0.295, 1000.56, 1000.57, 1000.575], [1, 2, 1, 2]),
        ("100ms", [f"2024-01-01 00:00:{each}" for each in ("00.299", "00.3", "00.399", "01.0", "01.05")], [1, 2, 2]),
        (10, [-1, 0, 9.5, 10, 35], [1, 2, 1, 1]),
        (1000, [2**60 // 1000 * 1000 + step for step in (-1, 0, 999, 1000)], [1, 2, 1]),
    ],
)
def test_windows(write, window, times, lengths):
    path = write("user,time,item\n" + "".join(f"u,{time},x\n" for time in reversed(times)))
    [windows] = read(path, Format("csv", group_by="user", order_by="time", window=window), Field("item"))[2]["item"]
    assert list(map(len, windows)) == lengths


def test_a_window_must_suit_its_column(write):
    with pytest.raises(DataError, match='has dates or times, so give a window such as "2h"'):
        read(write(EVENTS), Format("csv", group_by="user", order_by="time", window=5), Field("item"))
    for window in ("2 fortnights", 0, -3):
        with pytest.raises(ConfigError, match="window must be above 0"):
            Format("csv", group_by="user", order_by="time", window=window)


def test_the_features_of_a_time(write):
    events = write("user,time\na,2024-01-01T06:00Z\na,2024-01-03T20:00+02:00\nb,2024-01-07T00:00Z\n", "e.csv")
    samples = write("user,at\na,2024-01-04\nb,2024-01-08\n", "s.csv")
    _, batch, found = read(samples, AS_OF, Field("time", "time"), events=events)
    gaps, until, *cycles = np.concatenate(found["time"]).T
    np.testing.assert_allclose(gaps / 3600, [0, 60, 0], atol=1e-3)
    np.testing.assert_allclose(until / 3600, [66, 6, 24], atol=1e-3)
    hours, weekdays = 2 * np.pi * np.array([6, 18, 0]) / 24, 2 * np.pi * np.array([0, 2, 6]) / 7
    np.testing.assert_allclose(cycles, [np.sin(hours), np.cos(hours), np.sin(weekdays), np.cos(weekdays)], atol=1e-6)
    np.testing.assert_allclose(batch.fields["time"].array[:, :2].std(axis=0), 1, atol=1e-6)


def test_an_elapsed_time_counts_from_the_first_that_is_not_blank(write):
    path, field = write("user,time\na,\na,10\na,14\nb,\nc,7\nc,8\n"), Field("time", "time", optional=True, elapsed=True)
    found = read(path, Format("csv", group_by="user"), field)[1].fields["time"].array.ravel()
    elapsed = np.array([0, 4, 0, 1])
    np.testing.assert_allclose(found, np.insert((elapsed - elapsed.mean()) / elapsed.std(), [0, 2], 0), atol=1e-6)
    with pytest.raises(ConfigError, match="elapsed needs a sequence of times"):
        read(path, Format("csv"), field)
    with pytest.raises(ConfigError, match=r"elapsed.*'time'"):
        Field("time", "numbers", elapsed=True)


def test_the_gap_until_the_next_event_is_a_target(write):
    path = write(f"user,time\na,{2**62}\na,{2**62 + 3}\nb,5\na,{2**62 + 10}\n")
    _, batch, found = read(path, VISITS, Field("wait", "time", "time", target=True, next_step=True))
    np.testing.assert_allclose(found["wait"][0][:2], [3, 7], rtol=1e-6)
    assert batch.fields["wait_known"].array.ravel().tolist() == [1, 1, 0, 0]


def test_records_give_what_the_tables_give(write):
    fields = Field("item"), Field("time", "time"), Field("age", "numbers")
    encoding, batch, _ = read(write("user,age\na,40\nb,50\n", "s.csv"), VISITS, *fields, events=write(EVENTS, "e.csv"))
    records = [
        {"age": 40, "item": ["x", "y"], "time": ["2024-01-01", "2024-01-02"]},
        {"age": 50, "item": ["z"], "time": [pd.Timestamp("2024-01-03")]},
    ]
    assert_same_fields(encoding.encode(records), batch.fields)
