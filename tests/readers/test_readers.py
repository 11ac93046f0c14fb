"""Each format, field and target gives the values that its file holds."""

import gzip
import io
import json
import random
import tracemalloc

import numpy as np
import pytest
from reading import jsonl, read, whole

from rgm.errors import ConfigError, DataError, SampleError
from rgm.ragged import Ragged
from rgm.readers import Encoding, Field, Format, detect_format, load_vectors, read_records, rows, store
from rgm.readers.source import Batching

LABEL = Field("label", target=True)
EVENTS = Format("csv", group_by="user", order_by="time")


def test_json_lines_nest_to_any_depth(write):
    texts = [[[["a", "b"], []], []], [], [[["c"]]]]
    path = write(jsonl(*({"id": n, "text": text, "label": n == 1} for n, text in enumerate(texts))))
    encoding, batch, found = read(path, Format("jsonl"), Field("text"), LABEL)
    assert found == {"text": texts, "label": ["false", "true", "false"]}
    assert encoding.input_types["text"].depth == 3
    assert (list(batch.ids), batch.origin(2)) == ([0, 1, 2], f"{path}, line 3")


@pytest.mark.parametrize("dump", [lambda records: jsonl(*records), lambda records: json.dumps(records, indent=2)])
def test_lists_of_objects(write, dump):
    turns = [{"text": "Hi, Bo.", "at": {"xy": [1, 2]}}, {"text": "", "at": {"xy": [3, 4]}}]
    place = Field("xy", "numbers", "turns.at.xy", size=2, scale="none")
    words = Field("words", column="turns.text", split="words", lower=True)
    _, batch, found = read(write(dump([{"turns": turns}])), Format("jsonl"), words, place)
    assert found == {"words": [[["hi", ",", "bo", "."], []]], "xy": [[[1, 2], [3, 4]]]}
    assert batch.tokens("words") == [[["Hi", ",", "Bo", "."], []]]


@pytest.mark.parametrize(
    ("split", "text", "expected"),
    [
        ("words", "It's $3.50 (well-made)!", ["It's", "$", "3.50", "(", "well-made", ")", "!"]),
        ("words", "नमस्ते दुनिया। 你好", ["नमस्ते", "दुनिया", "।", "你", "好"]),
        ("spaces", " a,  b ", ["a,", "b"]),
        ("characters", "e\u0301 b", ["é", " ", "b"]),
        ("characters", "\t a ", ["a"]),
        ("words", "\x1f a\u2003b. \n", ["a", "b", "."]),
        ("sentences", "\n So.  Well \n", ["So.", "Well"]),
        ("sentences", 'Dr. Ng left. "Why?" No\nidea', ["Dr. Ng left.", '"Why?"', "No", "idea"]),
        (["sentences", "spaces", "characters"], "ab c. d", [[["a", "b"], ["c", "."]], [["d"]]]),
    ],
)
def test_splits(write, split, text, expected):
    assert read(write(jsonl({"x": text})), Format("jsonl"), Field("x", split=split))[2] == {"x": [expected]}


@pytest.mark.parametrize("on_disk", [False, True])
def test_interleaved_rows_group_and_sort(write, monkeypatch, on_disk):
    if on_disk:
        monkeypatch.setattr(store, "IN_MEMORY", 64)
        monkeypatch.setattr(store, "BLOCK", 16)
        monkeypatch.setattr(rows, "CHUNK_ROWS", 7)
        monkeypatch.setattr("rgm.readers.tables.sorting.BLOCKS_IN_MEMORY", 1)
    draw, times, events, expected = random.Random(1), iter(range(10**4)), [], {}
    for user in range(30):
        expected[f"u{user}"] = visits = []
        for visit in draw.sample(range(9), draw.randint(1, 4)):
            visits.append(
                [[f"w{draw.randrange(9)}" for _ in range(draw.randint(0, 3))] for _ in range(draw.randint(1, 3))]
            )
            events += [
                f"u{user},{visit},{next(times)},{' '.join(words)},{len(visits)},{user % 3}" for words in visits[-1]
            ]
    draw.shuffle(events)
    paths = [write("\n".join(["user,visit,time,text,nth,label", *events[n::2]]), f"{n}.csv") for n in range(2)]
    fields = [Field("text", split="spaces"), Field("bag", "categories", "text", split="spaces")]
    fields += [Field("nth", target=True, per="visit"), Field("label", target=True, per="sample")]
    _, batch, found = read(paths, Format("csv", group_by=["user", "visit"], order_by="time"), *fields)
    assert dict(zip(batch.ids, found["text"], strict=True)) == expected
    assert list(batch.ids) == list(dict.fromkeys(row.split(",")[0] for row in events[::2] + events[1::2]))
    assert found["label"] == [str(int(user[1:]) % 3) for user in batch.ids]
    assert found["nth"] == [[str(n + 1) for n in range(len(expected[user]))] for user in batch.ids]
    bags = [[[sorted(set(words)) for words in visit] for visit in user] for user in found["text"]]
    assert [[list(map(sorted, visit)) for visit in user] for user in found["bag"]] == bags


def test_a_corpus_on_disk_is_not_held_in_memory(write, monkeypatch):
    monkeypatch.setattr(store, "IN_MEMORY", 2**12)
    monkeypatch.setattr(store, "BLOCK", 2**11)
    monkeypatch.setattr(rows, "CHUNK_ROWS", 64)
    monkeypatch.setattr("rgm.readers.tables.sorting.BLOCKS_IN_MEMORY", 1)
    path = write("user,time,text\n" + "".join(f"{n % 100},{-n},{'abcdefghij' * 20}\n" for n in range(10_000)))
    tracemalloc.start()
    _, train, _ = Encoding.fit(EVENTS, [Field("text", split="characters")], path)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 800_000  # a tenth of the ids
    assert sum(len(batch.fields["text"].rows) for batch in train.batches(Batching(8))) == 2_000_000


def test_a_group_has_one_label(write):
    fields = Field("x"), Field("label", target=True, per="sample")
    text = "user,time,x,label\na,1,p,\nb,1,q,no\na,2,r,yes\nb,2,s, no\n"
    assert read(write(text), EVENTS, *fields)[2]["label"] == ["yes", "no"]
    with pytest.raises(DataError, match="line 6: field 'label': 'no' differs"):
        read(write(text + "a,3,t,no\n"), EVENTS, *fields)


def conllu(*tokens):
    return "".join(f"{number}\t{form}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n" for number, form, tag in tokens) + "\n"


def test_conllu(write):
    first = conllu(("1-2", "Im", "_"), (1, "I", "PRON"), (2, "m", "AUX"), ("2.1", "so", "ADV"))
    text = f"# newdoc id = d1\n# sent_id = s1\n{first}# sent_id = s2\n{conllu((1, '#', 'SYM'))}"
    path = write(f"{text}# newdoc id = d2\n{conllu((1, 'New York', 'PROPN'))}")
    fields = Field("form"), Field("letters", column="form", split="characters"), Field("upos", target=True)
    _, batch, found = read(path, Format("conllu"), *fields)
    assert found["form"] == [["I", "m"], ["#"], ["New York"]]
    assert (found["letters"][0], found["upos"][0], list(batch.ids)) == (
        [["I"], ["m"]],
        ["PRON", "AUX"],
        ["s1", "s2", None],
    )
    _, batch, found = read(path, Format("conllu", sample="document"), *fields)
    assert (found["form"], list(batch.ids)) == ([[["I", "m"], ["#"]], [["New York"]]], ["d1", "d2"])


def test_column_files_may_lack_their_labels(write):
    path = write("-DOCSTART- O\n\n# a remark here\nAda B\n# O\n\n\nran O\n")
    encoding, _, found = read(path, Format("columns", columns=["word", "label"]), Field("word"), LABEL)
    assert found == {"word": [["Ada", "#"], ["ran"]], "label": [["B", "O"], ["O"]]}
    batch = whole(encoding.open(write("ran\nfar\n"), targets=False))
    assert (list(batch.fields), encoding.decode("word", batch.fields["word"])) == (["word"], [["ran", "<unk>"]])


def test_fasttext_from_gzipped_standard_input(write, monkeypatch):
    text = "__label__b __label__a good one\nbad __label__b __label__b\n"
    labels = Field("labels", "categories", target=True)
    encoding, _, found = read(write(text), Format("fasttext"), Field("text", split="spaces"), labels)
    assert found == {"text": [["good", "one"], ["bad"]], "labels": [["a", "b"], ["b"]]}
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text.encode()))))
    batch = whole(encoding.open("-"))
    assert batch.fields["labels"].tolist() == [[(0, 1), (1, 1)], [(1, 1)]]
    assert batch.origin(1) == "standard input, line 2"
    assert encoding.decode("labels", Ragged(np.array([[0.9, 0.6], [0.1, 0.2]]))) == [["a", "b"], []]


def test_marks_for_sequence_to_sequence(write):
    given = Field("given", column="sounds", split="spaces", target=True, marks="start")
    wanted = Field("wanted", column="sounds", split="spaces", target=True, marks="end", vocabulary="given")
    encoding, batch, found = read(
        write("AB  EY B\nB\tB IY\n"), Format("lines", columns=["word", "sounds"]), given, wanted
    )
    assert found["given"] == [["<s>", "EY", "B"], ["<s>", "B", "IY"]]
    assert found["wanted"] == [["EY", "B", "</s>"], ["B", "IY", "</s>"]]
    assert batch.fields["given"].rows[0] == encoding.start_id("wanted")
    assert batch.fields["wanted"].rows[-1] == encoding.end_id("given")
    empty = encoding.encode([{"sounds": ""}, {"sounds": ""}])
    assert encoding.decode("wanted", empty["wanted"]) == [["</s>"], ["</s>"]]


def test_next_step_targets(write):
    path = write(jsonl({"x": ["a", "b", "c"]}, {"x": []}, {"x": ["b"]}, {"x": ["c", "a"]}))
    following = Field("y", column="x", target=True, next_step=True, vocabulary="x")
    _, batch, found = read(path, Format("jsonl"), Field("x"), following)
    assert [steps[:-1] for steps in found["y"]] == [["b", "c"], [], [], ["a"]]
    assert batch.fields["y_weight"].tolist() == [[[1], [1], [0]], [], [[0]], [[1], [0]]]


def test_next_basket(write):
    path = write("user,time,items\nu,2,b|c\nu,1,a\nu,3,a\n")
    _, batch, found = read(path, EVENTS, Field("items", "categories", separator="|", target=True, next_step=True))
    assert found["items"][0][:2] == [["b", "c"], ["a"]]
    assert batch.fields["items_known"].tolist() == [[[1], [1], [0]]]


@pytest.mark.parametrize(("weights", "a", "b"), [(None, 1, 1), ({"b": 5}, 1, 5), ("balanced", 4 / 6, 2)])
def test_weights_and_steps_with_no_label(write, weights, a, b):
    path = write(jsonl({"y": ["a", None, "b"]}, {"y": ["_", "a", "a"]}))
    _, batch, _ = read(
        path, Format("jsonl"), Field("y", target=True, optional=True, missing="_", class_weights=weights)
    )
    assert batch.fields["y"].rows.tolist() == [0, 0, 1, 0, 0, 0]
    assert batch.fields["y_known"].rows.ravel().tolist() == [1, 0, 1, 0, 1, 1]
    np.testing.assert_allclose(batch.fields["y_weight"].rows.ravel(), [a, 0, b, 0, a, a], rtol=1e-6)


def test_scaling(write):
    path = write("a,b,c,y\n1700000001,5,NA,0\n1700000003,5,2,1000\n")
    fields = Field("x", "numbers", ["a", "b", "c"], optional=True), Field("y", "numbers", target=True, scale="log")
    _, batch, found = read(path, Format("csv"), *fields)
    assert batch.fields["x"].tolist() == [[-1, 0, 0], [1, 0, 0]]
    assert batch.fields["y"].tolist() == [[-1], [1]]
    np.testing.assert_allclose(found["y"], [0, 1000], atol=1e-9)


def test_held_out_samples_are_not_fitted(write):
    path = write(jsonl(*({"id": n, "word": f"w{n}", "x": n * n} for n in range(20))))
    fields = Field("word"), Field("x", "numbers")
    encoding, train, dev = Encoding.fit(Format("jsonl"), fields, path, held_out=0.25)
    kept, held = list(whole(train).ids), list(whole(dev).ids)
    assert (len(held), sorted(kept + held)) == (5, list(range(20)))
    assert set(encoding.names("word")) == {"<unk>", *(f"w{n}" for n in kept)}
    assert encoding.to_json()["fits"]["x"]["mean"] == [pytest.approx(np.mean(np.square(kept)))]
    again = Encoding.from_json(encoding.to_json()).open_training(path, held_out=0.25)[0]
    assert whole(again).fields["word"].tolist() == whole(train).fields["word"].tolist()


@pytest.mark.parametrize(("limit", "kept"), [({}, "cab"), ({"min_count": 2}, "ca"), ({"max_size": 1}, "c")])
def test_vocabulary_limits(write, limit, kept):
    encoding, _, _ = read(write("abcacc\n"), Format("lines"), Field("text", split="characters", **limit))
    assert encoding.names("text") == ("<unk>", *kept)


def test_the_unknown_word_is_trained(write):
    path = write("".join(f"the w{n}\n" for n in range(2000)))
    encoding, train, _ = Encoding.fit(Format("lines"), [Field("text", split="spaces")], path)
    common, rare = (whole(train).fields["text"].rows.reshape(-1, 2) == 0).mean(axis=0)
    assert common < 0.002 and 0.17 < rare < 0.23
    assert whole(encoding.open(path)).fields["text"].rows.all()


def test_unseen_labels_are_reported(write, caplog):
    fields = Field("x"), Field("label", target=True)
    encoding, _, _ = read(write("user,time,x,label\na,1,p,good\nb,1,q,bad\n"), EVENTS, *fields)
    path = write("user,time,x,label\nc,2,new,Good\nd,1,p,bad\nc,1,p,bad\n")
    assert list(whole(encoding.open(path)).ids) == ["d"]
    assert "line 2: field 'label' has the label 'Good'" in caplog.text and "1 of 2" in caplog.text
    assert list(whole(encoding.open(path, targets=False)).ids) == ["c", "d"]
    with pytest.raises(DataError, match=r"'ugly'.*Every sample"):
        encoding.open(write("user,time,x,label\nc,1,p,ugly\n"))
    with pytest.raises(SampleError, match=r"sample 2: .*'ugly'"):
        encoding.encode([{"x": [], "label": []}, {"x": ["p"], "label": ["ugly"]}])


@pytest.mark.parametrize("batching", [Batching(7), Batching(None, 20), Batching(3, 20)])
def test_batches(write, monkeypatch, batching):
    monkeypatch.setattr("rgm.readers.dataset.GATHERED_ROWS", 100)
    path = write(jsonl(*({"id": n, "x": [n] * (n % 25)} for n in range(100))))
    _, train, _ = Encoding.fit(Format("jsonl"), [Field("x", "numbers", scale="none")], path)

    def order(batching, pass_number):
        return [name for batch in train.batches(batching, pass_number) for name in batch.ids]

    for batch in train.batches(batching):
        assert batch.fields["x"].tolist() == [[[n]] * (n % 25) for n in batch.ids]
        assert len(batch) <= (batching.size or 100)
        assert len(batch) == 1 or len(batch.fields["x"].rows) <= (batching.tokens or 1000)
    assert sorted(order(batching, 0)) == list(range(100))
    assert order(batching, 0) == order(batching, 0) != order(batching, 1)
    assert order(batching, 0) != order(Batching(batching.size, batching.tokens, seed=2), 0)


def test_python_records_equal_the_file_and_are_never_cut(write):
    path = write("user,time,text,n,label\nu,2,b c,3,yes\nu,1,a,1,yes\n")
    fields = Field("text", split="words"), Field("n", "numbers"), Field("label", target=True, per="sample")
    encoding, batch, _ = read(path, EVENTS, *fields)
    flat = [record for _, record in read_records(path, EVENTS)]
    for records in (flat, [flat[::-1]], [{"text": ["a", "b c"], "n": np.array([1.0, 3.0]), "label": "yes"}]):
        assert {name: value.tolist() for name, value in encoding.encode(records).items()} == {
            name: value.tolist() for name, value in batch.fields.items()
        }
    long = encoding.encode([{"text": ["a " * 500] * 9, "n": [0] * 9}])
    assert (list(long), len(long["text"].rows)) == (["text", "n"], 4500)
    assert len(encoding.encode([])["text"]) == 0
    with pytest.raises(SampleError, match=r"sample 1: field 'n': at \[1\], 'x' is not a number"):
        encoding.encode([{"text": ["a", "b"], "n": [1, "x"]}])


@pytest.mark.parametrize("header", ["", "4 2\n"])
def test_pretrained_vectors(write, header, caplog):
    path = write(header + "The 9 9\nthe 1 2 \n. . . 7 7\nParis 3 4\n")
    table = load_vectors(path, ["<unk>", "the", "paris", "."])
    assert table[1:3].tolist() == [[1, 2], [3, 4]] and table[0].any() and table[3, 0] != 7
    with pytest.raises(DataError, match="expected a word and 2 numbers, found 1"):
        load_vectors(write(header + "a 1 2\nthe 1\n"), ["the"])

    path.write_bytes(f"{header}New York 1 2\ncafé 3 4\nroute 66 5 6\n".encode() + b"caf\xc3 7 8\n")
    table = load_vectors(path, ["New York", "café", "route"])
    assert table[:2].tolist() == [[1, 2], [3, 4]] and table[2, 0] != 5
    assert "are skipped: 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "kind", "columns"),
    [
        ('{"a": 1}\n', "jsonl", ()),
        ("Report, March\na;b\n1,5;x\n2,5;y\n3,5;z\n", "csv", ()),
        ("a\tb\tc\n1\t2\t3\n", "tsv", ()),
        ("__label__a hello\n", "fasttext", ()),
        (conllu((1, "a", "X")), "conllu", ()),
        ("a DT O\n\nb NN O\n", "columns", ("word", "column2", "tag")),
        ("AB  EY B\nB  B IY\n", "lines", ("source", "target")),
        ("well, here it is\nand more\n", "lines", ("text",)),
    ],
)
def test_detection(write, text, kind, columns):
    assert detect_format(write(text)) == Format(kind, columns=columns)


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"splits": "words"}, "Did you mean 'split'"),
        ({"split": ["characters", "words"]}, "from sentences to words"),
        ({"min_count": True}, "min_count must be a whole number"),
        ({"scale": "log"}, "scale is only for numbers"),
        ({"next_step": True}, "set target = true"),
    ],
)
def test_a_field_refuses_what_it_would_ignore(table, problem):
    with pytest.raises(ConfigError, match=problem):
        Field.from_json({"name": "x", **table})


def test_a_python_config_reads_its_data(write):
    from rgm.layers.config.loading import load_config

    write("text,label\ngood fun,yes\nbad,no\ngood,yes\nbad fun,no\n", "train.csv")
    write("good 1 2\n", "vectors.txt")
    config = write(
        """from rgm.layers import *
fields = [Field("text", split="words"), Field("label", target=True, class_weights="balanced")]
data = read_data("csv", fields, train="train.csv", held_out=0.25)
words = embedding_layer(data.layer("text"), size=2, param_attr=data.vectors("text", "vectors.txt"))
guess = fc_layer(last_seq(words), size=data.size("label"), act=SoftmaxActivation())
outputs(classification_cost(guess, data.layer("label"), weight=data.weight("label")))
""",
        "config.py",
    )
    job = load_config(config)
    assert (job.train.sample_count, job.dev.sample_count) == (3, 1)
    [(name, table)] = job.initial_values.items()
    assert name in job.graph.parameters and table[job.encoding.names("text").index("good")].tolist() == [1, 2]
    (config.parent / "train.csv").unlink()
    job = load_config(config, encoding=job.encoding, training=False, test_data=write("text,label\nfun,no\n"))
    assert job.train is None and whole(job.test).fields["label"].tolist() == [0]
