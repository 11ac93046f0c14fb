"""Files that are easy to misread without a word: odd spellings, dates, quotes, and rows that might vanish."""

import pandas as pd
import pytest
from reading import jsonl, read, whole

from rgm.errors import DataError
from rgm.readers import Encoding, Field, Format, load_vectors, read_records
from rgm.readers.cell_reader import key_texts

TABLE, LABEL = Format("csv"), Field("y", target=True)


def in_order(write, times, **options):
    """The times as they are sorted, from a file that has them the other way round."""
    path = write("u\tt\n" + "".join(f"a\t{time}\n" for time in reversed(times)))
    return read(path, Format("tsv", group_by="u", order_by="t", **options), Field("t"))[2]["t"][0]


@pytest.mark.parametrize(
    "times",
    [
        [str(2**63 - 3), str(2**63 - 2), str(2**64 + 1), str(2**64 + 2)],
        ["1700000000.000000001", "1700000000.000000002"],
        ["2024-05-01T10:00:00.0000001Z", "2024-05-01T10:00:00.0000002Z"],
        ["2024-05-01 03:00 UTC+03:00", "2024-05-01 01:30 UTC+01:00", "2024-04-30 20:00 GMT-0500"],
        ["Wed May 01 2024 03:00:00 GMT+0300 (EEST)", "Wed May 01 2024 01:30:00 GMT+0100 (BST)"],
        ["2016-12-31T23:59:59.5Z", "2016-12-31T23:59:60Z", "2017-01-01T00:00:00Z"],
        ["2023-W52-7", "2024-W01-1", "2024-W10-3"],
        ["2023-365", "2024-001", "2024-060"],
        ["21/04/70", "21/04/88", "21/04/99", "21/04/05"],
        ["1/13/2024 11:59 PM", "1/14/2024 12:01 AM", "1/14/2024 12:01 PM", "2/1/2024 1:00 AM"],
        ["1600-01-01", "1969-12-31 23:59:59.5", "1970-01-01", "9999-12-31"],
        ["9:05", "10:00", "23:30"],
    ],
)
def test_times_sort_truly(write, any_size, times):
    assert in_order(write, times) == times


@pytest.mark.parametrize(
    ("times", "problem"),
    [
        (["Nov-21", "Feb-22"], "line 2: column 't': 'Feb-22' may be a month of a year or a day of a month"),
        (["11/21", "02/22"], "line 2: column 't': '02/22'"),
        (["12:40", "1:05:00"], "line 3: column 't': '12:40' is a pair of numbers"),
        (["21/04/60", "21/04/75"], "may be in either century"),
        (["2024-02-30", "2024-02-01"], "line 3: column 't': '2024-02-30' is not a date"),
        (["2024-05-01 03:00 CST", "2024-05-02 03:00 CST"], "line 2: column 't': .* has the time zone CST"),
        (["13/01/2024", "01/14/2024"], "line 3: column 't': '13/01/2024' cannot have the month first"),
    ],
)
def test_times_in_doubt_are_refused(write, times, problem):
    with pytest.raises(DataError, match=problem):
        in_order(write, times)


def test_a_stated_pattern_settles_dates(write):
    assert in_order(write, ["Nov-21", "Feb-22"], date_format="%b-%y") == ["Nov-21", "Feb-22"]


def test_one_value_has_one_meaning(write):
    path = write("item,flag,code,y\n11,True,007,1.0\n11.0,true,7,1\n12,FALSE,8,0.0\n12,False,7.0,NA\n")
    fields = Field("item"), Field("flag"), Field("code"), Field("y", target=True, optional=True)
    encoding, batch, found = read(path, TABLE, *fields)
    assert [len(encoding.names(name)) for name in found] == [3, 3, 4, 2]
    assert found["code"] == ["007", "7", "8", "7"]
    assert batch.fields["y_known"].array.ravel().tolist() == [1, 1, 1, 0]
    other = write(jsonl({"item": 12.0, "flag": True, "code": "007", "y": 0}), "other.jsonl")
    ids = {name: value.array[0] for name, value in whole(encoding.open(other)).fields.items()}
    assert [encoding.names(name)[ids[name]].lower() for name in found] == ["12", "true", "007", "0.0"]


@pytest.mark.parametrize(
    ("known", "new", "meant"),
    [("0 1", "True false", ["1", "0"]), ("false true", "1.0 0", ["true", "false"]), ("0 1 2", "true", ["<unk>"])],
)
def test_a_flag_may_come_as_numbers_or_as_booleans(known, new, meant):
    encoding = Encoding.fit(TABLE, [Field("x")], pd.DataFrame({"x": known.split()}))[0]
    assert encoding.decode("x", whole(encoding.open(pd.DataFrame({"x": new.split()}))).fields["x"]) == meant


def test_words_are_not_taken_for_values(write):
    found = read(
        write("country,text\nNA,True true 1.0 1\nFR,NA\nDE,None\n"),
        TABLE,
        Field("country", target=True),
        Field("text", split="spaces"),
    )[2]
    assert found == {"country": ["NA", "FR", "DE"], "text": [["True", "true", "1.0", "1"], ["NA"], ["None"]]}


def test_a_vocabulary_that_has_both_spellings_matches_exactly(write):
    stored = Encoding.fit(TABLE, [LABEL], write("y\na\nb\nc\n"))[0].to_json()
    stored["fits"]["y"]["names"] = ["1", "1.0", "NA"]
    batch = whole(Encoding.from_json(stored).open(write("y\n1.0\n1\nNA\n1.00\n")))
    assert batch.fields["y"].array.tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize("cell", ['"[\'a b\', ""it\'s""]"', '"[""a b"",""it\'s""]"', '"[\'a b\' ""it\'s""]"'])
def test_a_list_that_was_written_into_a_cell(write, cell):
    assert read(write(f"id,x\n1,{cell}\n2,[]\n"), TABLE, Field("x"))[2] == {"x": [["a b", "it's"], []]}


def test_the_decimal_mark_of_training_settles_a_doubt(write, caplog):
    encoding = Encoding.fit(Format("tsv"), [Field("x", "numbers", scale="none")], write("id\tx\na\t2.500,75\n"))[0]
    assert whole(encoding.open(write("id\tx\nb\t2.500\n"))).fields["x"].array.tolist() == [[2500]]
    assert "The decimal mark is a comma, as in the training data" in caplog.text


def test_stray_quotes_far_down_a_tsv_swallow_no_rows(write):
    texts = [f"row {number}" for number in range(900)]
    texts[400], texts[800] = '"an opening', 'a closing"'
    path = write("text\ty\n" + "".join(f"{text}\t1\n" for text in texts))
    assert read(path, Format("tsv"), Field("text"))[2] == {"text": texts}


@pytest.mark.parametrize("row", ['"b,1', 'b,"1', '"b"c,1'])
def test_a_quote_that_never_closes_is_placed(write, row):
    with pytest.raises(DataError, match="line 302: a quoted cell does not end properly"):
        read(write("x,y\n" + "a,1\n" * 300 + f"{row}\n" + "c,1\n" * 300), TABLE, Field("x"))


def test_quotes_that_seem_to_enclose_rows_are_reported(write, caplog):
    path = write('x,y\na,1\n"an opening,1\nb,0\na closing",1\nc,0\n')
    assert len(read(path, TABLE, Field("x"))[2]["x"]) == 3
    assert "line 3: quoted cells that hold what look like whole rows" in caplog.text
    assert len(read(path, Format("csv", quotes=False), Field("x"))[2]["x"]) == 5


def test_long_quoted_cells_do_not_choose_the_delimiter(write):
    code = "for (a; b; c)\n" * 40
    path = write("code,y\n" + f'"{code}",1\n' * 9)
    assert [(line, row["code"]) for line, row in read_records(path, TABLE)] == [(2 + 41 * n, code) for n in range(9)]


def test_a_row_that_equals_the_header(write, caplog):
    assert read(write("word,y\ncat,noun\nword,y\n"), TABLE, Field("word"))[2] == {"word": ["cat", "word"]}
    assert "line 3: rows that repeat the header are read as data: 1" in caplog.text
    assert read(write("word,y\ncat,1\nword,y\ndog,2\n"), TABLE, Field("word"))[2] == {"word": ["cat", "dog"]}
    assert "line 3: rows that repeat the header are skipped: 1" in caplog.text


def test_two_columns_of_one_name_are_placed(write):
    with pytest.raises(DataError, match=r"line 1: .*'score'"):
        read(write("score,y,score\n1,2,3\n"), TABLE, Field("score"))


@pytest.mark.parametrize(
    ("kind", "text"), [("csv", 'text\na\n""\nb\n'), ("csv", "text\na\n\nb\n"), ("lines", "a\n\nb\n\n")]
)
def test_an_empty_text_is_predicted_in_its_place(write, kind, text):
    encoding = Encoding.fit(Format(kind), [Field("text", split="words")], write(text))[0]
    assert encoding.decode("text", whole(encoding.open(write(text), targets=False)).fields["text"]) == [
        ["a"],
        [],
        ["b"],
    ]


def test_no_token_of_a_column_file_is_lost(write):
    path = write("#newpartners O\n\u3000 O\n#newdocs O\n# O\n")
    batch = read(path, Format("columns", columns=["word", "y"]), Field("word"), LABEL)[1]
    assert batch.tokens("word") == [["#newpartners", "\u3000", "#newdocs", "#"]]


def test_conllu_plus_names_its_own_columns(write):
    path = write("# global.columns = ID UPOS FORM\n1\tNOUN\tcats\n2\tVERB\tpurr\n")
    found = read(path, Format("conllu"), Field("form"), Field("upos"))[2]
    assert found == {"form": [["cats", "purr"]], "upos": [["NOUN", "VERB"]]}


def test_a_word_that_is_cut_within_a_character_is_lost_alone(tmp_path, caplog):
    (tmp_path / "v.txt").write_bytes("café 1 2\nNew York 3 4\n".encode() + "é".encode()[:1] + b" 5 6\n")
    assert load_vectors(tmp_path / "v.txt", ["café", "New York"]).tolist() == [[1, 2], [3, 4]]
    assert "line 3: lines that are not UTF-8" in caplog.text


def test_a_key_that_only_some_items_have(write):
    path = write(jsonl({"turns": [{"name": "bo"}, {}]}))
    assert read(path, Format("jsonl"), Field("turns.name", optional=True))[2] == {"turns.name": [["bo", ""]]}
    with pytest.raises(DataError, match=r"no key 'name'.*optional = true"):
        read(path, Format("jsonl"), Field("turns.name"))


@pytest.mark.parametrize(("cells", "count"), [(["", "", ""], "3 of 3"), (["a", "new", "newer"], "2 of 3")])
def test_an_input_that_tells_little_is_reported(caplog, cells, count):
    encoding = Encoding.fit(TABLE, [Field("x")], pd.DataFrame({"x": ["a", "b"]}))[0]
    encoding.open(pd.DataFrame({"x": cells}))
    assert "field 'x' has values that are blank or new" in caplog.text and count in caplog.text


def test_an_id_is_one_however_its_accents_are_written(write):
    events, format = write("u,x\nZo\xe9,a\nZoe\u0301,b\n"), Format("csv", group_by="u")
    towns = write("u,town\nZoe\u0301,Oslo\n", "towns.csv")
    found = read(events, format, Field("x"), Field("town"), join=towns)[2]
    assert found == {"x": [["a", "b"]], "town": [["Oslo", "Oslo"]]}


def test_an_id_is_composed_whatever_others_come_with_it():
    assert key_texts(["\u212a"]) == key_texts(["\u212a", "\xe9"])[:1] == ["K"]  # the kelvin sign's lower case is ASCII


@pytest.mark.parametrize("typed", ["ANN", "ann.", "\uff41nn"])
def test_ids_that_may_be_one_are_kept_apart_with_a_warning(write, caplog, typed):
    path = write(f"u,x\nann,a\nbob,b\n{typed},c\n")
    assert read(path, Format("csv", group_by="u"), Field("x"))[2] == {"x": [["a"], ["b"], ["c"]]}
    assert f"line 4: column 'u' has the id '{typed}' beside 'ann'" in caplog.text


def test_a_word_finds_its_vector_however_its_accents_are_written(write):
    path = write("cafe\u0301 1 2\nth\xe9 3 4\n")
    assert load_vectors(path, ["caf\xe9", "the\u0301"]).tolist() == [[1, 2], [3, 4]]


def test_rows_keep_their_lines_among_long_cells_and_skipped_rows(write, any_size):
    path = write("x,y\n" + 'a,1\n"b\nb",2\n\n,\n' * 40)
    lines = [line for line, _ in read_records(path, TABLE)]
    assert lines == [first + step for first in range(2, 202, 5) for step in (0, 1)]
