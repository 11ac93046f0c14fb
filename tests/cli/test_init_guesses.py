"""`init`'s guesses about event tables: the samples, their order, each column's kind, and what it says of them."""

import csv
import json
import random
import shlex
import tomllib
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

import rgm
from rgm.errors import ConfigError, DataError
from rgm.layers.config.drafting import survey
from rgm.layers.config.loading import load_config

pytestmark = pytest.mark.usefixtures("folder")


def write(rows, name="a.csv", shuffle=False):
    rows = list(rows)
    rows = random.Random(0).sample(rows, len(rows)) if shuffle else rows
    with open(name, "w", newline="") as file:
        if name.endswith("jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    return name


def day(number, hours=0):
    return str(datetime(2024, 1, 1) + timedelta(number, hours=hours))


def draft(file, label=None, **options):
    """The draft, and its config as a dict."""
    found = rgm.init(file, label, **{"overwrite": True} | options)
    return found, tomllib.loads(found.text)


def layout(config):
    return tuple(config["data"].get(key) for key in ("group_by", "order_by"))


def seen(found, field, file="a.csv", **tables):
    """A field of the first sample, as the model gets it."""
    encoding = load_config(found).encoding
    return encoding.decode(field, encoding.open(file, **tables).columns[field])[0]


@pytest.fixture
def rng():
    return random.Random(3)


def visits(rng, users=30, steps=6, **cells):
    """Rows of users on successive days, with a label for each user. Each of `cells` maps (user, step) to a value."""
    for user in range(users):
        for step in range(steps):
            own = {name: cell(user, step) for name, cell in cells.items()}
            yield {"user_id": f"u{user}", "date": day(3 * step + rng.randrange(3)), **own, "label": user % 2}


def purchases(rng, basket, users=30):
    """Three baskets of three items for each user. `basket` gives the columns that say which basket a line is in."""
    for user in range(users):
        for number in range(3):
            for line, item in enumerate(rng.sample(range(40), 3)):
                yield {"item_id": item, "user_id": user, **basket(user, number, line)}


# Samples and their order


@pytest.mark.parametrize(
    ("basket", "expected"),
    [
        (lambda user, n, line: {"basket": n + 1}, (["user_id", "basket"], "basket")),
        (lambda user, n, line: {"date": day(n)}, (["user_id", "date"], "date")),
        (lambda user, n, line: {"InvoiceNo": f"A{user}-{n}", "when": day(n)}, (["user_id", "InvoiceNo"], "when")),
        (
            lambda user, n, line: {
                "order_id": (7 * user + 100 * n) % 293 + 300 * user,
                "order_number": n + 1,
                "days_since_prior_order": (user + 2 * n) % 9,
                "add_to_cart_order": line + 1,
            },
            (["user_id", "order_id"], ["order_number", "add_to_cart_order"]),
        ),
    ],
)
def test_shuffled_order_lines_become_baskets_in_order(rng, basket, expected):
    rows = list(purchases(rng, basket))
    found, config = draft(write(rows, shuffle=True), "item_id", next_step=True)
    assert layout(config) == expected and config["targets"]["next_item_id"]["kind"] == "categories"
    write(rows[:9], "b.csv", shuffle=True)
    baskets = [{str(row["item_id"]) for row in rows[start : start + 3]} for start in (0, 3, 6)]
    assert list(map(set, seen(found, "item_id_in", "b.csv"))) == baskets


def test_the_next_categories_are_whole_names_in_a_set(rng):
    names = ["FROZEN PIZZA", "SOFT DRINKS", "BAG SNACKS AND NUTS", "FLUID MILK"]
    rows = purchases(rng, lambda user, n, line: {"basket_id": 10 * user + n, "time": day(n)})
    rows = [row | {"product_category": names[row["item_id"] % 4]} for row in rows]
    found, config = draft(write(rows), "product_category", next_step=True)
    assert layout(config) == (["user_id", "basket_id"], "time")
    assert set(seen(found, "product_category_in")[0]) == {row["product_category"] for row in rows[:3]}
    assert found.task == (
        "After each basket of each user, predict the next basket's product_category (a set out of 4 values) "
        "from that basket and the earlier ones."
    )


def test_the_next_step_crosses_the_borders_of_sessions(rng):
    rows = list(visits(rng, session_id=lambda user, step: f"{user}-{step // 2}", page=lambda *_: rng.choice("abc")))
    found, config = draft(write(rows), "page", next_step=True)
    assert layout(config) == ("user_id", "date") and not found.warnings
    found, _ = draft("a.csv", "page", next_step=True, group_by=["user_id", "session_id"])
    assert "start afresh in each 'session_id'" in found.warnings[0]


def test_an_answer_that_several_rows_repeat_is_one_step(rng):
    rows = [
        {"user_id": user, "attempt_id": 10 * user + attempt, "skill": skill, "correct": correct}
        for user in range(20)
        for attempt, correct in enumerate(rng.choices([0, 1], k=4))
        for skill in rng.sample("abcde", 2)
    ]
    found, config = draft(write(rows), "correct", next_step=True)
    assert config["targets"]["next_correct"]["per"] == "attempt_id"
    assert seen(found, "correct_in") == [str(row["correct"]) for row in rows[:8:2]]


@pytest.mark.parametrize(
    ("keys", "order_by", "fed"),
    [
        (lambda n, step: {"date": day(step // 2), "response_time": 997 * n % 1009}, "date", "response_time"),
        (lambda n, step: {"date": day(step), "time": 997 * n % 1009}, "date", "time"),
        (lambda n, step: {"position": step, "time": 997 * n % 1009}, "position", "time"),
        (lambda n, step: {"": -n, "timestamp": day(0, step)}, "timestamp", None),
        (lambda n, step: {"timestamp:float": 978_300_000 + step**2}, "timestamp:float", "timestamp:float"),
        (lambda n, step: {"month": (step + 9) % 12 + 1, "year": 2023 + (step + 9) // 12}, ["year", "month"], None),
        (lambda n, step: {"clock": f"{9 + step % 3}:30:00", "date": day(step // 3)[:10]}, ["date", "clock"], None),
    ],
)
def test_a_time_orders_rows_and_a_duration_does_not(keys, order_by, fed):
    rows = [{"user_id": n // 6, **keys(n, n % 6), "lesson": "abcdef"[n % 6]} for n in range(120)]
    found, config = draft(write(rows), "lesson", next_step=True)
    assert layout(config) == ("user_id", order_by) and seen(found, "lesson_in") == list("abcdef")
    assert fed is None or "input" in found.roles[fed]


def test_times_that_cannot_be_read_are_reported_with_a_remedy_that_works():
    rows = [{"case_id": n // 3, "at": f"{day(0, -n % 3)} PST", "step": "cab"[n % 3]} for n in range(60)]
    found, config = draft(write(rows), "step", next_step=True)
    assert layout(config) == ("case_id", None)
    assert (
        "Nothing orders the rows" in found.warnings[0] and "line 2" in found.warnings[0] and "PST" in found.warnings[0]
    )
    found, _ = draft("a.csv", "step", next_step=True, overrides="data.date_format=%Y-%m-%d %H:%M:%S PST")
    assert seen(found, "step_in") == list("cba")


def test_dates_that_read_two_ways_need_a_flag_before_anything_is_written(rng):
    write(
        row | {"date": f"0{n % 6 + 1}/0{6 - n % 6}/2024"}
        for n, row in enumerate(visits(rng, x=lambda _, step: f"s{step}"))
    )
    with pytest.raises(DataError, match=r"--set data\.day_first="):
        rgm.init("a.csv")
    assert not Path("a.toml").exists()
    assert seen(draft("a.csv", overrides="data.day_first=true")[0], "x") == [f"s{step}" for step in range(5, -1, -1)]


def test_one_long_series_is_a_sample_whose_end_is_held_out():
    rows = [{"date": day(n), "load": 50 + n % 7 * 1.5} for n in range(100)]
    found, config = draft(write(rows, shuffle=True), "load", next_step=True)
    assert (config["data"]["sample"], config["data"]["held_out"]) == ("table", day(90)[:10])
    assert seen(found, "load_in") == pytest.approx([row["load"] for row in rows])
    model = rgm.from_config(found, threads=1)
    assert {report.data for report in model.fit(num_passes=1)} == {"train", "dev"}
    [from_file], [from_rows] = model.predict("a.csv"), model.predict(rows)
    assert len(from_file["next_load"]) == 100 and from_file == from_rows


@pytest.mark.parametrize(("outer", "group_by"), [({}, "city"), ({"store_id": 12}, ["store_id", "city"])])
def test_series_that_share_their_dates_are_told_apart(rng, outer, group_by):
    rows = [
        {"date": day(n), **dict.fromkeys(outer, store), "city": city, "sales": round(rng.random(), 3)}
        for n in range(12)
        for store in range(outer.get("store_id", 1))
        for city in "abc"
    ]
    found, config = draft(write(rows), "sales", next_step=True)
    assert layout(config) == (group_by, "date") and not found.warnings
    rgm.from_config(found, threads=1).fit(num_passes=1)


def test_a_sorted_table_is_not_taken_for_sequences(rng):
    rows = [{"town": f"t{n // 10}", "x": rng.random(), "label": rng.randrange(2)} for n in range(150)]
    assert layout(draft(write(rows))[1]) == (None, None)


# Kinds


@pytest.mark.parametrize(
    ("name", "cell", "role", "is_sure"),
    [
        ("diagnosis", lambda rng: rng.choice(["0417", "417", "562", "2811"]), "a category", True),
        ("skill_name", lambda rng: rng.randrange(40), "a category", True),
        ("item_no", lambda rng: rng.randrange(20), "an id", True),
        ("ward", lambda rng: rng.choices(range(16), [1, 30, 2, 25, 40, 1, 3, 35] * 2)[0], "a category", False),
        ("ward", lambda rng: round(rng.gauss(8, 2)), "numbers", False),
        ("visits", lambda rng: rng.randrange(0, 900, 7), "numbers", True),
        ("amount", lambda rng: rng.choice([-12.5, 2.5e7, *[rng.uniform(5, 200)] * 98]), "numbers on a log scale", True),
        ("ratio", lambda rng: rng.choice([20, *[rng.uniform(0, 0.01)] * 99]), "numbers by rank", True),
        (
            "stage",
            lambda rng: rng.choice(["Open the case in the system", "Send the offer by post"]),
            "a category",
            True,
        ),
        ("pages", lambda rng: ",".join(rng.choices("abcd", k=4)), "an id", True),
        ("topics", lambda rng: "|".join(rng.sample("abcdef", rng.randrange(1, 4))), "a set", False),
    ],
)
def test_an_input_gets_its_kind(rng, name, cell, role, is_sure):
    found, _ = draft(write(visits(rng, users=80, **{name: lambda *_: cell(rng)})))
    assert found.roles[name] == f"input: {role}" and (name not in dict(found.doubts)) == is_sure


@pytest.mark.parametrize(
    ("name", "cell", "next_step", "kind"),
    [
        ("label", lambda user, step: (user + 7 * step) % 40, False, "category"),
        ("sales", lambda user, step: 100 * user + 10 * step, True, "numbers"),
        ("movie", lambda user, step: (7 * user + step) % 50, True, "category"),
    ],
)
def test_whole_labels_are_classes_or_quantities(name, cell, next_step, kind):
    rows = [{"user_id": n // 6, "step": n % 6, "x": n % 11 / 3, name: cell(n // 6, n % 6)} for n in range(300)]
    [target] = draft(write(rows), name, next_step=next_step)[1]["targets"].values()
    assert target.get("kind", "category") == kind


def test_the_flag_that_a_doubt_names_changes_the_guess(cli, rng):
    write(
        visits(rng, **{"the ward": lambda *_: rng.randrange(5), "topics": lambda *_: "|".join(rng.sample("abcd", 2))})
    )
    doubts = [line for line in cli("init", "a.csv").stdout.splitlines() if line.startswith("?") and "--" in line]
    flags = [word for line in doubts for word in shlex.split(line[line.index("--") :])]
    assert flags == ["--kind", "the ward=category", "--kind", "topics=sequence"]
    assert "?" not in cli("init", "a.csv", "--overwrite", *flags).stdout
    inputs = tomllib.loads(Path("a.toml").read_text())["inputs"]
    assert "kind" not in inputs["the_ward"] and "kind" not in inputs["topics"]


@pytest.mark.parametrize(("stray", "is_reported"), [("#N/A", False), ("?", False), ("inf", True), ("<5", True)])
def test_a_stray_cell_does_not_retype_numbers(rng, stray, is_reported):
    found, _ = draft(write(visits(rng, level=lambda user, step: stray if (user, step) == (0, 1) else rng.random())))
    assert found.roles["level"] == "input: numbers" and (repr(stray) in "".join(found.warnings)) == is_reported
    assert [value != value for value in seen(found, "level")] == [False, True, False, False, False, False]


@pytest.mark.parametrize("classes", [["0", "1.0", "1", "NA"], ["True", "false", "true", "NA"], ["no", "yes", "NA"]])
def test_spellings_of_a_label_and_of_none_make_two_classes(classes):
    found, _ = draft(write({"x": n % 7 / 2, "label": classes[n % len(classes)]} for n in range(60)))
    assert "one of 2 classes" in found.task


def test_lists_in_cells_line_up_or_are_sets(rng):
    rows = [
        {"questions": ",".join(map(str, rng.sample(range(30), 5))), "responses": ",".join(rng.choices("01", k=5))}
        | {"tags": str(rng.sample(["food", "sport", "money"], rng.randrange(1, 3)))}
        for _ in range(40)
    ]
    assert seen(draft(write(rows), "responses", history=True)[0], "responses") == rows[0]["responses"].split(",")
    assert "tags (a set out of 3 values)" in draft("a.csv", "tags")[0].task


def test_labels_that_a_sample_repeats_in_every_row_are_one_set(rng):
    rows = visits(rng, x=lambda *_: rng.random(), tags=lambda user, _: ["a|b", "b|c", "c|a|d"][user % 3])
    assert draft(write(rows), "tags", drop="label")[0].roles["tags"] == "LABEL: any number of classes for each sample"


def test_chat_messages_may_lack_keys_or_come_in_parts():
    def chat(number):
        parts = [{"type": "image", "url": "x"}, {"type": "text", "text": f"is it {number} now"}]
        first = {"role": "user", "content": parts if number % 3 == 0 else f"is it {number} now"}
        last = {"role": "bot", **({"name": "ann"} if number % 2 else {"content": f"no not {number}"})}
        return {"messages": [first, last], "label": number % 4 == 0}

    found, config = draft(write(map(chat, range(30)), "a.jsonl"))
    assert config["inputs"].keys() == {"messages_role", "messages_content", "messages_name"}
    assert seen(found, "messages_content", "a.jsonl")[0][:2] == ["is", "it"]


def test_what_the_first_rows_do_not_show_is_found_out(rng, monkeypatch):
    monkeypatch.setattr(survey, "_MOST_ROWS", 100)
    monkeypatch.setattr(survey, "CHUNK_ROWS", 100)
    late = {
        "x": lambda user, _: "" if user == 29 else rng.random(),
        "plan": lambda user, step: f"p{user % 2 if user < 28 else step}",
    }
    found, config = draft(write(visits(rng, **late)), feed="plan")
    assert "30 samples" in found.heading and config["inputs"]["x"]["optional"] and "per" not in config["inputs"]["plan"]


# Roles


def test_attributes_are_fed_once_and_ids_only_if_they_recur(rng):
    cells = {
        "age": lambda user, _: 20 + user % 9,
        "shop_id": lambda *_: rng.randrange(5),
        "event_id": lambda user, step: f"e{user}-{step}",
    }
    found, _ = draft(write(visits(rng, **cells, email=lambda user, _: f"{user}@x.org")), feed="date")
    assert found.roles == {
        "user_id": "gathers rows into a sample",
        "date": "orders the rows; input: time",
        "age": "input: numbers, once for each sample",
        "shop_id": "input: an id",
        "event_id": "left out: an id",
        "email": "left out: an id",
        "label": "LABEL: one class for each sample",
    }


def test_two_labels_are_two_targets_and_neither_is_an_input(cli, rng):
    write(visits(rng, x=lambda *_: rng.random(), spend=lambda user, _: 1.5 * user))
    cli("init", "a.csv", "--label=label", "--label=spend", "--drop=date")
    config = tomllib.loads(Path("a.toml").read_text())
    assert list(config["targets"]) == ["label", "spend"] and list(config["inputs"]) == ["x"]


@pytest.mark.parametrize(
    ("name", "cell", "warning"),
    [
        ("refund", lambda rng, user, step: user % 2 * 5 + rng.random() if user else 5.5, "'refund' nearly gives"),
        ("closed", lambda rng, user, step: rng.random() if user % 2 else "", "'closed' nearly gives"),
        ("action", lambda rng, user, step: "quit" if user % 2 and step == 2 else rng.choice("ab"), "has 'quit' in"),
        ("action", lambda rng, user, step: "ab"[user % 2] if step == 5 else rng.choice("ab"), "The last 'action'"),
        ("spend_next_year", lambda rng, user, step: rng.random(), "tells of the future"),
        ("previous_outcome", lambda rng, user, step: rng.random() + user % 2 / 3, None),
        ("shop", lambda rng, user, step: f"s{rng.randrange(70)}", None),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_a_column_that_nearly_gives_the_label_is_named(rng, name, cell, warning, apart):
    rows, options = list(visits(rng, users=80, **{name: lambda *place: cell(rng, *place)})), {}
    if apart:
        labels = [{"user_id": row["user_id"], "label": row.pop("label")} for row in rows]
        rows, options = labels[::6], {"events": write(rows, "events.csv", shuffle=True)}
    found, _ = draft(write(rows, shuffle=True), **options)
    assert len(found.warnings) == bool(warning)
    assert all(warning in each and f"--drop {name}" in each for each in found.warnings)


@pytest.mark.parametrize("held_out", ["0.25", "last", day(14)[:10]])
def test_the_held_out_part_is_written_and_trains(cli, rng, held_out):
    write(visits(rng, x=lambda *_: rng.random(), state=lambda *_: rng.choice("ab")))
    cli("init", "a.csv", "--label=state", "--one_way", f"--held_out={held_out}")
    assert str(tomllib.loads(Path("a.toml").read_text())["data"]["held_out"]) == held_out
    assert {report.data for report in rgm.from_config("a.toml", threads=1).fit(num_passes=1)} == {"train", "dev"}


# Several tables


def measurements(rng, stays=30):
    scales = {"pulse": 80, "sodium": 140, "ph": 7}
    for stay in range(stays):
        for minute in [*sorted(rng.sample(range(2880), 50)), 2880]:
            for name, scale in scales.items():
                yield {"stay": stay, "minute": minute, "what": name, "value": round(scale * rng.gauss(1, 0.05), 2)}


def test_measurements_are_ranked_within_their_parameter_in_windows(cli, rng):
    pd.DataFrame(measurements(rng)).to_parquet("events.parquet")
    write({"age": 30 + stay % 11, "stay": stay, "died": stay % 2} for stay in range(32))
    said = cli("init", "a.csv", "--label=died", "--events=events.parquet", "--output=sub/a.toml").stdout
    assert "For each stay, predict died (one of 2 classes) from its attributes and its events." in said
    config = tomllib.loads(Path("sub/a.toml").read_text())
    assert layout(config) == ("stay", "minute") and (config["data"]["window"], config["data"]["events"]) == (
        120,
        "../events.parquet",
    )
    assert config["inputs"]["value"] == {"kind": "numbers", "scale": "quantile", "scale_by": "what"}
    cli("train", "--config=sub/a.toml", "--num_passes=1", "--save_dir=model")
    assert len(cli(*shlex.split(said.splitlines()[-1])[1:]).stdout.splitlines()) == 32
    for options in ({"overrides": "data.window=0"}, {"one_way": True}):
        assert "window" not in draft("a.csv", "died", events="events.parquet", **options)[1]["data"]


@pytest.mark.parametrize(("column", "cutoff", "steps"), [("as_of", None, 2), ("asked", "asked", 2), ("asked", None, 6)])
def test_a_cutoff_is_named_or_suggested(rng, column, cutoff, steps):
    write(visits(rng, amount=lambda *_: rng.random()), "events.csv")
    write({"user_id": f"u{n}", column: day(6 + n % 2), "amount": rng.random()} for n in range(30))
    found, _ = draft("a.csv", "amount", events="events.csv", cutoff=cutoff, drop="label")
    assert found.roles["amount (events)"] == "input: numbers"
    assert len(seen(found, "amount_in", events="events.csv")) == steps
    assert ("--cutoff asked" in dict(found.doubts).get(column, "")) == (steps == 6)


def test_a_lookup_table_adds_inputs(cli, rng):
    write(visits(rng, item_id=lambda *_: rng.randrange(8)))
    write(({"code": n, "aisle": "xyz"[n % 3], "price": n + 0.5} for n in range(8)), "items.csv")
    cli("init", "a.csv", "--join=item_id=items.csv")
    config = tomllib.loads(Path("a.toml").read_text())
    assert config["data"]["join"] == {"item_id": "items.csv"} and {"aisle", "price"} < config["inputs"].keys()
    cli("train", "--config=a.toml", "--num_passes=1")


def test_a_frame_and_a_parquet_file_draft_what_a_csv_does(rng):
    frame = pd.read_csv(
        write(visits(rng, x=lambda *_: round(rng.random(), 3), ok=lambda *_: rng.random() < 0.5)), parse_dates=["date"]
    )
    frame.to_parquet("b.parquet")
    drafts, configs = zip(*(draft(data) for data in ("a.csv", "b.parquet", frame)), strict=True)
    assert drafts[0].roles == drafts[1].roles == drafts[2].roles and drafts[2].path == Path("model.toml")
    assert [config["inputs"] for config in configs] == [configs[0]["inputs"]] * 3
    assert rgm.from_config(drafts[2], train_data=frame, threads=1).fit(num_passes=1)


# Refusals


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"kind": {"x": "number"}}, ConfigError, "Did you mean 'numbers'"),
        ({"kind": {"user_id": "numbers"}}, DataError, "cannot be read as numbers"),
        ({"kind": {"x": "set"}}, DataError, "'x' has no lists"),
        ({"next_step": True, "history": True}, ConfigError, "only one"),
        ({"history": True}, DataError, "a sample has one 'label'"),
        ({"feed": "X", "drop": "x"}, ConfigError, "cannot be dropped"),
        ({"held_out": "last"}, ConfigError, "needs targets at every step"),
        ({"held_out": 0.2, "dev_data": "a.csv"}, ConfigError, "not both"),
        ({"cutoff": "date"}, DataError, "beside a table of --events"),
        ({"events": "other.csv"}, DataError, "share no column"),
        ({"join": "other.csv"}, DataError, "cannot join"),
        ({"overrides": "training.batch_size=3"}, ConfigError, "init cannot set"),
    ],
)
def test_a_flag_that_cannot_be_followed_is_refused(rng, options, error, message):
    write(visits(rng, x=lambda *_: rng.random()))
    write([{"p": 1, "q": 2}], "other.csv")
    with pytest.raises(error, match=message):
        rgm.init("a.csv", **options)
    assert not Path("a.toml").exists()


def test_a_header_that_repeats_a_name_is_refused():
    Path("a.csv").write_text("x,x,label\n" + "1,2,a\n3,4,b\n" * 9)
    with pytest.raises(DataError, match="line 1: columns 1 and 2 are both called 'x'"):
        rgm.init("a.csv")


def test_a_line_break_in_a_name_stays_on_its_line(cli):
    write({"weight\nError": n % 7 / 2, "label": n % 2} for n in range(20))
    assert "  weight\\nError  numbers" in cli("init", "a.csv").stdout
