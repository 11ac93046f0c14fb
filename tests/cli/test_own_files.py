"""From a user's own file to predictions: baskets, tables with no header, other layouts, and slips."""

import json
import random
from pathlib import Path

import pytest

import rgm
from rgm.errors import DataError
from rgm.readers import Encoding, Field, Format, detect_format
from rgm.readers.source import Batching

ITEMS = ["milk", "bread", "eggs", "tea"]


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def records(result):
    return list(map(json.loads, result.stdout.splitlines()))


def whole(encoding, source, field):
    return encoding.decode(field, next(source.batches(Batching(None))).fields[field])


@pytest.mark.parametrize(
    ("per", "expected"), [("order", [[["a", "b"], ["c"]], [["a"]]]), ("sample", [["a", "b", "c"], ["a"]])]
)
def test_rows_gather_into_sets(folder, per, expected):
    write("a.csv", "user,order,item", "u,1,a", "v,1,a", "u,2,c", "u,1,b", "u,2,", "u,1,a")
    encoding, *_ = Encoding.fit(
        Format("csv", group_by=["user", "order"]), [Field("item", "categories", per=per)], "a.csv"
    )
    baskets = [[["a", "b"], ["c"]], [["a"]]]
    as_rows = [[[{"item": item} for item in basket] for basket in sample] for sample in baskets]
    assert whole(encoding, encoding.open("a.csv"), "item") == expected
    for given in ([{"item": sample} for sample in baskets], as_rows):
        assert encoding.decode("item", encoding.encode(given)["item"]) == expected


@pytest.mark.parametrize(
    "arguments", [["a.jsonl"], ["a.csv", "--group_by=user_id", "--group_by=date", "--order_by=date", "--drop=date"]]
)
def test_the_next_basket_is_predicted_whole_and_streams(cli, arguments):
    users = [[[ITEMS[(user + day) % 4], ITEMS[(user + day + 1) % 4]] for day in range(3)] for user in range(40)]
    write("a.jsonl", *(json.dumps({"item": baskets}) for baskets in users))
    rows = [f"{u},2024-05-0{d + 1},{item}" for u, days in enumerate(users) for d in range(3) for item in days[d]]
    write("a.csv", "user_id,date,item", *random.Random(0).sample(rows, len(rows)))
    cli("init", *arguments, "--label=item", "--next_step")
    model = rgm.from_config("a.toml", threads=1)
    model.fit(num_passes=6, learning_rate=0.03)
    stream = model.stream()
    streamed = [stream.feed([{"item": [basket]}])[0]["next_item"][0] for basket in users[0][:2]]
    assert streamed == model.predict([{"item": users[0][:2]}])[0]["next_item"]
    assert list(map(set, streamed)) == list(map(set, users[0][1:]))


def test_ordered_clicks_in_sessions_are_not_baskets(cli):
    rows = [f"{user},{user}-{step // 2},{step},{ITEMS[(user + step) % 4]}" for user in range(20) for step in range(4)]
    write("a.csv", "user_id,session_id,step,item", *rows)
    assert "one class for each next step" in cli("init", "a.csv", "--label=item", "--next_step").stdout


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        (["ham\tsee you at six", "spam\twin a big prize", "ham\tlate, so sorry dear"], ("label", "text")),
        (["p1;2024-01-02;3.5", "p2;2024-01-03;4"], ("column1", "column2", "column3")),
        (["word,tag", "the,DET", "word,NOUN"], ()),
        (["review text,stars", "a fine cup of tea,5", "a cold cup of tea,1"], ()),
        (["name,2023,2024", "ada,1,2", "ben,3,4"], ()),
        (["a,b", "x,y", "a,b", "x,z"], ()),
    ],
)
def test_a_table_may_have_no_header(folder, lines, columns):
    write("a.tsv", *lines)
    assert detect_format("a.tsv").columns == columns


@pytest.fixture
def moods(cli):
    write("a.tsv", *(f"{mood} cup of tea {n}" for n in range(20) for mood in ("glad\ta fine", "sad\ta cold")))
    assert "40 samples" in cli("init", "a.tsv").stdout
    cli("train", "--config=a.toml", "--num_passes=3", "--save_dir=model", "--trainer_count=1")
    return ["predict", "--init_model_path=model"]


def test_text_alone_is_enough_to_predict_from(cli, moods):
    found = records(cli(*moods, input="a cold cup, of tea\na fine cup of tea\n"))
    assert [each["label"] for each in found] == ["sad", "glad"]
    assert rgm.load("model").predict(["a cold cup, of tea", "a fine cup of tea"])[0]["label"] == "sad"


def test_a_checkpoint_reads_another_layout(cli, moods):
    Path("new").write_bytes('{"note": "a cold \u010day"}'.encode("iso-8859-2"))
    keys = [
        "data.format=jsonl",
        "data.columns=",
        "data.delimiter=",
        "data.encoding=iso-8859-2",
        "inputs.text.column=note",
    ]
    found = cli(*moods, "--input=new", *(f"--set={key}" for key in keys))
    assert found.stdout == cli(*moods, input="a cold \u010day").stdout and not found.stderr
    for key, problem in [
        ("data.quotas=0", "'quotes'"),
        ("data.group_by=label", "nested 1 deep"),
        ("a.b=1", "--config"),
    ]:
        assert problem in cli(*moods, "--input=a.tsv", f"--set={key}", fails=True).stderr


def test_a_loaded_model_learns_more_without_dev_data(moods):
    assert len(rgm.load("model").fit([{"text": "warm tea", "label": "glad"}], num_passes=2)) == 2


def test_a_year_that_may_come_first_is_not_guessed(folder):
    def order(*dates, **keys):
        write("a.csv", "id,date,x", *(f"u,{date},{place}" for place, date in enumerate(dates)))
        encoding, train, _ = Encoding.fit(Format("csv", group_by="id", order_by="date", **keys), [Field("x")], "a.csv")
        return "".join(whole(encoding, train, "x")[0])

    with pytest.raises(DataError, match=r"a\.csv: column 'date': dates such as '24/03/15' may have the year first"):
        order("24/03/15", "24/04/02")
    assert order("24/03/15", "24/04/02", day_first=True) == "10"
    assert order("15/03/24", "28/12/23", "02/04/24") == "102"


@pytest.mark.parametrize(("word", "warns"), [("GP", True), ("gp.", True), ("\uff47\uff50", True), ("skin", False)])
def test_a_known_category_in_another_spelling_is_reported(folder, caplog, word, warns):
    write("a.csv", "clinic", "gp", "eye")
    write("b.csv", "clinic", "eye", word)
    Encoding.fit(Format("csv"), [Field("clinic")], "a.csv")[0].open("b.csv")
    assert (f"b.csv, line 3: field 'clinic' has '{word}' where the training data has 'gp'" in caplog.text) == warns


def test_init_says_why_rows_are_not_gathered_or_ordered(cli):
    rows = [f"{n // 3},2024-01-{n % 28 + 1:02},{ITEMS[n % 4]},{n % 5 % 2}" for n in range(60)]
    write("a.csv", "user_id,date,item,label", *rows, "3,,tea,1")
    write("b.csv", "user_id,date,item,label", *rows, ",2024-01-01,tea,1")
    assert "cannot order rows while some cells are blank" in cli("init", "a.csv").stdout
    assert "cannot gather rows while some cells are blank" in cli("init", "b.csv").stdout
    assert "ordered by numbers" in cli("init", "a.csv", "--overwrite", "--order_by=item", fails=True).stderr


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("train --epochs 3", "--num_passes"),
        ("train --batch-size=3", "--set training.batch_size=N"),
        ("test --input a.csv", "--test_data"),
        ("predict --model model", "--init_model_path"),
        ("train --config a.csv", "rgm init a.csv"),
    ],
)
def test_habits_from_other_tools_get_a_hint(cli, arguments, hint):
    write("a.csv", "a,b", "1,2")
    assert hint in cli(*arguments.split(), fails=True).stderr
