"""Files as people save them, and damaged ones: the right result or a clear error."""

import contextlib
import copy
import gzip
import json
import random

import numpy as np
import pytest

from rgm.errors import ConfigError, DataError, RgmError
from rgm.ragged import Ragged
from rgm.readers import Encoding, Field, Format, detect_format, load_vectors, read_records, text
from rgm.readers.source import Batching

CLEAN = 'user_id,day,cost,note\nu,2024-03-15,1200.5,"café, it\'s"\nv,2024-01-02,-3.25,b\nu,2024-02-01,7,c\n'
FIELDS = [Field("cost", "numbers", scale="none"), Field("note")]
EXPECTED = {"cost": [[7, 1200.5], [-3.25]], "note": [["c", "café, it's"], ["b"]]}


@pytest.fixture
def read(tmp_path):
    def read(content, format=None, fields=FIELDS, **options):
        path = tmp_path / "data"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        format = format or Format("csv", group_by="user_id", order_by="day", **options)
        encoding, train, _ = Encoding.fit(format, fields, path)
        [batch] = encoding.open(path).batches(Batching(None))
        for name, value in next(train.batches(Batching(None))).fields.items():
            assert Ragged(value.rows, value.offsets).depth == encoding.input_types[name].depth
            if encoding.input_types[name].kind == "ids":
                assert ((value.rows >= 0) & (value.rows < encoding.input_types[name].size)).all()
            elif encoding.input_types[name].kind == "dense":
                assert np.isfinite(value.rows).all()
        return {name: encoding.decode(name, batch.fields[name]) for name in encoding.fields}

    return read


def days(*spellings):
    content = CLEAN
    for old, new in zip(("2024-03-15", "2024-01-02", "2024-02-01"), spellings, strict=True):
        content = content.replace(old, new)
    return content


SEMICOLONS = CLEAN.replace(",", ";").replace("; it", ", it")
VARIANTS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": CLEAN.replace("'", "\u2019").encode("cp1252"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": "sep=;\n" + SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "thousands": CLEAN.replace("1200.5", '"$1,200.50"').replace("-3.25", "(3.25)"),
    "header": CLEAN.replace("user_id,day,cost", "User ID, DAY ,Cost"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n \n"),
    "title": "Costs, by day,,\n\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("b\n", "b,,\n"),
    "repeated header": CLEAN.replace("v,", "user_id,day,cost,note\nv,"),
    "day first": days("15/03/2024", "02/01/2024", "01/04/2023"),
    "month first": days("3/15/24", "1/2/24", "3/12/24"),
    "dots": days("01.03.2024", "02.01.2024", "05.02.2024"),
    "month names": days("15 Mar 2024", '"January 2, 2024"', "1-Feb-24"),
    "either way": days("03/03/2024", "01/02/2024", "01/02/2024"),
    "times": days("1:05 PM", "9:00 AM", "11:30 AM"),
    "zones": days("2024-01-01T09:00Z", "2024-01-01", "2024-01-01T10:00+02:00"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_reads_as_the_clean_file(read, name):
    assert read(VARIANTS[name]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "problem", "option"),
    [
        (days("01/03/2024", "01/02/2024", "02/01/2024"), "day/month or month/day.*day_first", {"day_first": True}),
        (CLEAN.encode("utf-16-le"), "line 1: byte 0x00.*encoding", {"encoding": "utf-16-le"}),
    ],
)
def test_an_option_settles_what_is_ambiguous(read, content, problem, option):
    with pytest.raises(DataError, match=problem):
        read(content)
    assert read(content, **option) == EXPECTED


@pytest.mark.parametrize(
    ("written", "start"), [("utf-8", "\x1b#"), ("utf-16", ""), ("cp1251", ""), ("cp1251", "a\n" * 99)]
)
def test_unicode_wins_over_a_stated_encoding_which_holds_for_a_late_letter(tmp_path, monkeypatch, written, start):
    monkeypatch.setattr(text, "_HEAD", 128)
    monkeypatch.setattr(text, "_BLOCK", 16)
    (path := tmp_path / "data").write_bytes(f"{start}чай\n".encode(written))
    assert "".join(text.read_blocks(path, "cp1251")) == f"{start}чай\n"


@pytest.mark.parametrize("written", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line", ["\U0001f60a\n", "\U0001f600\u4e0a\u0a15\n", "чай\n"])
def test_the_encoding_is_found_wherever_the_head_of_a_file_ends(tmp_path, monkeypatch, written, line):
    monkeypatch.setattr(text, "_HEAD", 128)
    monkeypatch.setattr(text, "_BLOCK", 16)
    for shift in range(10):
        content = "a" * shift + line * 99
        (path := tmp_path / "data").write_bytes(f"\ufeff{content}".encode(written))
        assert "".join(text.read_blocks(path)) == content


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_a_number_that_reads_two_ways(read, decimal, value):
    content = "user_id;day;cost;note\nu;1;1.234;a\n"
    with pytest.raises(DataError, match=r"line 2: field 'cost': '1.234' may hold.*decimal ="):
        read(content)
    assert read(content, decimal=decimal)["cost"] == [[pytest.approx(value)]]


def test_doubtful_dates_follow_the_training_data(tmp_path, caplog):
    (path := tmp_path / "data").write_text(VARIANTS["day first"], encoding="utf-8")
    encoding = Encoding.from_json(
        Encoding.fit(Format("csv", group_by="user_id", order_by="day"), FIELDS, path)[0].to_json()
    )
    for dates in (("01/03/2024", "01/02/2024", "02/01/2024"), ("3/15/24", "1/2/24", "2/9/24")):
        path.write_text(days(*dates), encoding="utf-8")
        [batch] = encoding.open(path).batches(Batching(None))
        assert encoding.decode("cost", batch.fields["cost"]) == EXPECTED["cost"]
    assert caplog.text.count("The day is read first") == 1


def test_conllu_sentences_follow_the_numbers_of_words(read):
    def forms(*numbers):
        lines = (f"{number}\tw{number}" + "\t_" * 8 if number else "" for number in numbers)
        return read("\n".join(lines), Format("conllu"), [Field("form")])["form"]

    assert forms(1, None, 2, 1) == [["w1", "w2"], ["w1"]]
    with pytest.raises(DataError, match="line 2: expected word 2"):
        forms(1, 3)


def test_a_stated_code_page_does_not_spoil_unicode(read):
    content = CLEAN.replace("café", "кафе")
    assert read(content.encode("cp1251"), encoding="cp1251") == read(content, encoding="cp1251") == read(content)


def test_stray_quotes_in_a_tsv_are_text(read):
    assert read('n\tnote\n1\t"so\n2\tit ends"\n', Format("tsv"), [Field("note")]) == {"note": ['"so', 'it ends"']}


@pytest.mark.parametrize(
    "content",
    ["Exported,2024-01-01,\na,b,c\n1,2,3\n", "Report, March\na;b;c\n1;2;3\n", "a,b,c\n1,2,3\n,,\n"],
)
def test_a_header_is_found_with_no_fields_to_look_for(tmp_path, content):
    (tmp_path / "data").write_text(content)
    assert [record for _, record in read_records(tmp_path / "data", Format("csv"))] == [{"a": "1", "b": "2", "c": "3"}]


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("-3.25", "lots", "line 3: field 'cost': 'lots' is not a number"),
        ("-3.25", "1_000", "line 3: field 'cost': '1_000' is not a number"),
        ("-3.25", "+-1", r"line 3: field 'cost': '\+-1' is not a number"),
        ("-3.25", "1e99", "line 3: field 'cost': .* too large"),
        ("-3.25", "nan", "line 3: field 'cost': .*optional = true"),
        ("-3.25", '"3,25"', "line 3: field 'cost': .*decimal mark"),
        (",b\n", ",b,c\n", "line 3: the row has 5 cells"),
        (",b\n", "\n", "line 3: the row has 3 cells.*'note'"),
        (",b\n", ',"b\n', "line 3: a quoted cell does not end"),
        ("v,", ",", "line 3: column 'user_id': the id is blank"),
        ("2024-01-02", "soon", "line 3: column 'day': 'soon' is not a date"),
        ("cost", "costs", "no column 'cost'. Did you mean 'costs'"),
        ("note", "cost", "both called 'cost'"),
    ],
)
def test_a_bad_record_is_placed(read, old, new, problem):
    with pytest.raises(DataError, match=problem):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"x": [["a"], "b"]}', r"line 2: field 'x': at \[1\], expected a list, found 'b'"),
        ('{"x": [["a", ["b"]]]}', r"line 2: field 'x': at \[0\]\[1\], expected one value"),
        ('{"y": 1}', "line 2: field 'x': there is no key 'x'"),
        ('{"x": [["a"', "line 2: this is not JSON"),
        ("7", "line 2: expected a JSON object"),
        ('{"x": ' + "[" * 10**5, "line 2: .*nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_json_line_is_placed(read, line, problem):
    with pytest.raises(DataError, match=problem):
        read('{"x": [["a"]]}\n' + line, Format("jsonl"), [Field("x")])


def test_limits(read, monkeypatch):
    lines = Format("lines"), [Field("text")]
    with pytest.raises(DataError, match="nested more than 16 deep"):
        read('{"x": ' + "[" * 17 + "1" + "]" * 17 + "}", Format("jsonl"), [Field("x")])
    with pytest.raises(DataError, match=r"cannot read .*ended"):
        read(gzip.compress(CLEAN.encode())[:-9])
    monkeypatch.setattr(text, "MAX_LINE", 1000)
    with pytest.raises(DataError, match="line 2: longer than 1,000"):
        read("a\n" + "b" * 2**21, *lines)
    monkeypatch.setattr(text, "FREE_EXPANSION", 1000)
    with pytest.raises(DataError, match="expands over 500 times"):
        read(gzip.compress(b"\n" * 2**21), *lines)


@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\n\x1a"])
def test_a_line_may_reach_the_limit_across_blocks(tmp_path, monkeypatch, end):
    monkeypatch.setattr(text, "_BLOCK", 16)
    monkeypatch.setattr(text, "MAX_LINE", 40)
    for before in range(20):
        (path := tmp_path / "data").write_bytes(("\n" * before + "b" * 40 + end).encode())
        assert list(text.read_lines(path)) == [""] * before + ["b" * 40]
        path.write_bytes(("\n" * before + "b" * 41 + end).encode())
        with pytest.raises(DataError, match=f"line {before + 1}: longer than 40"):
            list(text.read_lines(path))


SAMPLES = {
    "csv": (CLEAN, {"group_by": "user_id", "order_by": "day"}, [*FIELDS, Field("user_id", target=True, per="sample")]),
    "jsonl": (
        '{"id": 1, "t": [{"w": "a b", "v": [1, 2.5]}], "y": ["p", "q"]}\n{"id": 2, "t": [], "y": []}\n',
        {},
        [Field("t.w", split="words"), Field("t.v", "numbers", size=2), Field("y", "categories", target=True)],
    ),
    "conllu": ("# newdoc\n" + "1\ta\t_\tX\t_\t_\t_\t_\t_\t_\n\n" * 2, {}, [Field("form"), Field("upos", target=True)]),
    "columns": ("a X\nb Y\n\nc X\n", {"columns": ["w", "y"]}, [Field("w"), Field("y", target=True, next_step=True)]),
    "fasttext": ("__label__a x y\n__label__b z\n", {}, [Field("text", split="words"), Field("label", target=True)]),
    "lines": ("AB  A B\nC  C\n", {"columns": ["w", "y"]}, [Field("y", split="spaces", target=True, marks="both")]),
}
PIECES = [*(bytes([byte]) for byte in b'\0\n\r\t ,;"[]{}:.-#1e\xff\xc3'), b"null", b"1e999", b"\\ud800", b"[[", b"99"]


def damaged(content, draw):
    for _ in range(draw.randint(1, 3)):
        start = draw.randrange(len(content) + 1)
        stop = start + draw.choice([0, 0, 1, 1, 3, 12, 1000])
        content = content[:start] + draw.choice([b"", *PIECES]) + content[stop:]
    return content


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_damage_gives_a_clear_error_or_a_valid_batch(read, tmp_path, kind):
    content, options, fields = SAMPLES[kind]
    draw, refused = random.Random(kind), 0
    for _ in range(120):
        broken = damaged(content.encode(), draw)
        try:
            read(broken, Format(kind, **options), fields)
        except RgmError as error:
            refused += 1
            assert str(tmp_path) in str(error), broken
        with contextlib.suppress(RgmError):
            list(read_records(tmp_path / "data", detect_format(tmp_path / "data")))
    assert 0 < refused < 120


def test_damaged_gzip_is_refused_or_whole(read):
    draw = random.Random(1)
    for _ in range(60):
        with contextlib.suppress(DataError):
            assert read(damaged(VARIANTS["gzip"], draw)) == EXPECTED


def test_damaged_vectors(tmp_path):
    draw = random.Random(1)
    for _ in range(150):
        (tmp_path / "vectors").write_bytes(damaged(b"2 2\na 1 2.5\nb -1 0\n", draw))
        with contextlib.suppress(DataError):
            assert np.isfinite(load_vectors(tmp_path / "vectors", ["a", "b", "c"])).all()


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def test_a_stored_encoding_is_checked(tmp_path):
    content, options, fields = SAMPLES["csv"]
    (path := tmp_path / "data").write_text(content, encoding="utf-8")
    fields = [*fields, Field("y", column="note", target=True, class_weights="balanced", vocabulary="note", marks="end")]
    stored = Encoding.fit(Format("csv", **options), fields, path)[0].to_json()
    with pytest.raises(ConfigError, match="version 2"):
        Encoding.from_json(stored | {"version": 2})
    draw = random.Random(1)
    for _ in range(400):
        broken = copy.deepcopy(stored)
        holder, key = draw.choice(list(places(broken)))
        holder[key] = draw.choice([None, -1, 0, 1, 10**40, float("nan"), "", "x", [], [[]], {}, True])
        with contextlib.suppress(RgmError):
            encoding = Encoding.from_json(json.loads(json.dumps(broken)))
            [batch] = encoding.open(path).batches(Batching(None))
            assert all(np.isfinite(value.rows).all() and len(value) == len(batch) for value in batch.fields.values())
