"""Python configs and `@provider`, seen through `load_config`."""

import json
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import pytest

from rgm.errors import ConfigError, DataError, RgmError
from rgm.layers.config.loading import load_config
from rgm.readers.source import Batching

CONFIG = """\
from paddle.trainer_config_helpers import *
define_py_data_sources2('train.list', 'train.list', 'provider', 'process', args={args})
settings(batch_size=4)
label = data_layer('label', 3)
words = embedding_layer(data_layer('words', 1000), 4)
outputs(classification_cost(fc_layer(last_seq(words), 3, SoftmaxActivation()), label))
"""
PROVIDER = """\
from paddle.trainer.PyDataProvider2 import *
TYPES = [integer_value_sequence(1000), integer_value(3)]
{before}
@provider(input_types=TYPES, {options})
def process(settings, filename):
{body}
"""
COUNTING = "for n in range(100):\n    yield [n] * (1 + n % 3), n % 3"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(body=COUNTING, options="", before="", args=None, files=("a",), folder=".", **flags):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    (folder / "config.py").write_text(CONFIG.format(args=args))
    body = textwrap.indent(body, "    ")
    (folder / "provider.py").write_text(PROVIDER.format(before=before, options=options, body=body))
    (folder / "train.list").write_text("\n".join(files) + "\n\n")
    return load_config(folder / "config.py", **flags)


def firsts(source, size=4, pass_number=0, **more):
    batches = source.batches(Batching(size, **more), pass_number)
    return [[words[0] for words in batch.fields["words"].tolist()] for batch in batches]


def flat(batches):
    return [item for batch in batches for item in batch]


@pytest.mark.parametrize("options", ["", "pool_size=20", "pool_size=3", "pool_size=20, min_pool_size=20", "cache=1"])
def test_training_data_is_shuffled_from_the_seed_and_test_data_is_not(options):
    job = load(options=options)
    first, second = firsts(job.train), firsts(job.train, pass_number=1)
    assert sorted(flat(first)) == sorted(flat(second)) == flat(firsts(job.test)) == list(range(100))
    assert flat(first) != list(range(100)) and first != second != firsts(job.train, pass_number=1, seed=2)
    assert set(map(len, first)) == {4}
    assert firsts(load(options=options).train, pass_number=1) == second
    assert job.train.sample_count == 100


def test_a_pool_bounds_what_is_held_and_interleaves_files():
    body = "for n in range(300):\n    settings.made += 1\n    yield [int(filename) * 300 + n], 0"
    job = load(body, "pool_size=50, init_hook=hook", "def hook(settings, **_): settings.made = 0", files="012")
    seen = []
    for batch in job.train.batches(Batching(4)):
        assert job.train.settings.made - len(seen) <= 50 + 4
        seen += batch.fields["words"].array.tolist()
    assert sorted(seen) == list(range(900))
    assert {word // 300 for word in seen[:100]} == {0, 1, 2}


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_cached_generator_runs_once_but_an_unfinished_pass_is_not_kept(shuffle):
    before = "def hook(settings, **_): settings.runs = 0"
    options = f"cache=CacheType.CACHE_PASS_IN_MEM, init_hook=hook, should_shuffle={shuffle}"
    source = load("settings.runs += 1\n" + COUNTING, options, before).train
    next(source.batches(Batching(4)))
    assert len(flat(firsts(source))) == 100
    runs = source.settings.runs
    assert len(flat(firsts(source))) == len(flat(firsts(source, 7))) == 100
    assert source.settings.runs == runs


@pytest.mark.parametrize(("overshoot", "expected"), [(True, [[0, 1, 2], [3, 4, 5]]), (False, [[0, 1], [2, 3], [4, 5]])])
def test_calc_batch_size(overshoot, expected):
    options = f"calc_batch_size=lambda sample: len(sample[0]), can_over_batch_size={overshoot}"
    batches = firsts(load(options=options).test, 5)
    assert batches[: len(expected)] == expected and flat(batches) == list(range(100))


def test_a_token_budget_is_kept_but_a_long_sample_still_passes():
    source = load("for n in [2, 3, 9, 1, 4, 1]:\n    yield [n] * n, 0").test
    assert firsts(source, None, tokens=5) == [[2, 3], [9], [1, 4], [1]]


@pytest.mark.parametrize("start", ["[0, 0]", "numpy.zeros(2, int)"])
def test_a_generator_may_reuse_its_objects(start):
    body = (
        f"sample = {{'words': {start}, 'label': 0}}\nfor n in range(9):\n    sample['words'][0] = n\n    yield sample"
    )
    assert flat(firsts(load(body, before="import numpy").test)) == list(range(9))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("5, 0", "field 'words' is 5; expected a list of ids from 0 to 999"),
        ("[1, 1000], 0", "field 'words'[1] is 1000; expected an id from 0 to 999"),
        ("[1], -1", "field 'label' is -1; expected an id from 0 to 2"),
        ("[1], 0, 0", "expected a dict, or a list of 2 values in the order words, label"),
        ("{'word': [1], 'label': 0}", "no field 'words'. Did you mean 'word'?"),
    ],
)
def test_a_bad_sample_is_named_or_skipped(bad, message, caplog):
    body = f"yield [7], 0\nyield {bad}\nyield [8], 0"
    with pytest.raises(DataError) as caught:
        firsts(load(body, files=["part.txt"]).train)
    assert str(caught.value).startswith("part.txt, sample 2: ") and message in str(caught.value)
    assert firsts(load(body, "check=True, check_fail_continue=True").test) == [[7, 8]]
    assert message in caplog.text


def test_a_shuffled_sample_knows_its_origin():
    for batch in load(options="pool_size=20").train.batches(Batching(4)):
        assert batch.origin(1) == f"a, sample {batch.fields['words'].tolist()[1][0] + 1}"


def test_an_exception_shows_only_the_users_frames_and_the_data_file():
    with pytest.raises(DataError) as caught:
        firsts(load("yield parse('{')", before="import json\ndef parse(line): return json.loads(line)").test)
    message = str(caught.value)
    assert message.startswith("provider.py:4: JSONDecodeError") and "while reading a\n" in message
    assert [line.split('"')[1] for line in message.splitlines() if "File" in line] == ["provider.py"] * 2


def test_the_hook_receives_files_order_and_each_sides_args():
    before = "def hook(settings, **told):\n    settings.told = told\n    settings.slots = TYPES"
    job = load(options="init_hook=hook", before=before, args=({"a": 1}, "text"), dev_data="other")
    assert job.train.settings.told == {"a": 1, "file_list": ["a"], "is_train": True, "input_order": ["words", "label"]}
    assert job.dev.settings.told["args"] == "text" and job.dev.settings.told["file_list"] == ["other"]


@pytest.mark.parametrize(
    ("kind", "sample", "rows"),
    [
        ("integer_value(5, depth=3)", [[[1], []], []], [[[1], []], []]),
        ("integer_value(5, seq_type=SequenceType.SEQUENCE)", [3], [3]),
        ("integer_sequence(5)", [], []),
        ("dense_slot(5)", [1, 2, 3, 4, 5], [1, 2, 3, 4, 5]),
        ("sparse_binary_vector_sequence(5)", [[1, 2]], [[(1, 1.0), (2, 1.0)]]),
        ("sparse_vector_sub_sequence(5)", [[[(1, 0.5)]]], [[[(1, 0.5)]]]),
    ],
)
def test_a_lone_input_may_be_bare_or_listed(kind, sample, rows):
    Path("config.py").write_text(
        "from rgm.layers import *\n"
        f"@provider([{kind}])\ndef process(settings, name):\n    yield {sample}\n    yield [{sample}]\n"
        "define_py_data_sources2(None, ['a'], None, process)\noutputs(data_layer('x', 5))"
    )
    (batch,) = load_config("config.py").test.batches(Batching(4))
    assert batch.fields["x"].tolist() == [rows, rows]


def test_two_configs_do_not_mix_and_leave_a_real_paddle_alone(monkeypatch):
    real = types.ModuleType("paddle")
    monkeypatch.setitem(sys.modules, "paddle", real)
    path = list(sys.path)
    late = "import paddle.trainer.PyDataProvider2 as ours\nimport helper\nyield [helper.N], ours.SequenceType.SEQUENCE"
    jobs = []
    for number in (1, 2):
        jobs.append(load(late, folder=f"model{number}"))
        Path(f"model{number}/helper.py").write_text(f"N = {number}")
    assert [firsts(job.test) for job in jobs] == [[[1]], [[2]]]
    assert sys.modules["paddle"] is real and sys.path == path
    assert not [name for name in sys.modules if name.startswith(("paddle.", "provider", "helper", "__config__"))]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("'provider'", "'provder'", "config.py:2: there is no module 'provder'"),
        ("'process'", "'proces'", "config.py:2: module 'provider' has no provider 'proces'. Did you mean 'process'?"),
        ("'train.list',", "'lost.list',", "config.py:2: cannot read the list of data files 'lost.list'"),
        ("last_seq", "lastseq", "config.py:6: NameError"),
        ("batch_size=4)", "batch_size=4", "config.py:3: SyntaxError"),
        ("define_py", "# define_py", "config.py states no data"),
    ],
)
def test_a_mistake_in_a_config_has_its_place(old, new, message):
    load()
    Path("config.py").write_text(Path("config.py").read_text().replace(old, new, 1))
    with pytest.raises(ConfigError) as caught:
        load_config("config.py")
    assert str(caught.value).startswith(message)


def test_overrides_reach_the_settings_of_a_python_config():
    assert load(overrides=["training.batch_size=9"]).settings.batch_size == 9
    with pytest.raises(ConfigError, match=r"Did you mean 'training\.batch_size'"):
        load(overrides=["training.batchsize=9"])


def evaluate(source, expression, paddle=True):
    """The value of an expression in a config, after some statements."""
    load()
    head = CONFIG.format(args=None)
    head = head if paddle else head.replace("paddle.trainer_config_helpers", "rgm.layers")
    Path("old.conf").write_text(f"{head}{source}\nimport json\njson.dump({expression}, open('value.json', 'w'))")
    load_config("old.conf")
    return json.loads(Path("value.json").read_text())


@pytest.mark.parametrize(
    ("source", "expression", "expected"),
    [
        ("", "reduce(lambda a, b: a + b, xrange(4))", 6),
        ("d = {'a': 1}", "[list(d.iteritems()), d.has_key('b'), d.keys() + d.values()]", [[["a", 1]], False, ["a", 1]]),
        ("", "map(abs, [-1]) + filter(None, [0, 2]) + range(1) + zip([1], [2])", [1, 2, 0, [1, 2]]),
        ("n = 9; n /= 2", "[n, 7 / 2, 7 / 2.0, fc_layer(words, 10 / 4).size]", [4, 3, 3.5, 2]),
        ("print 'a',", "7 / 2", 3),
        ("print('a', end='')", "7 / 2", 3.5),
        ("open('train.list', encoding='utf-8').close()", "7 / 2", 3.5),
        ("n: int = 7", "[n / 2, list(xrange(2))]", [3.5, [0, 1]]),
        ("", "[isinstance('a', unicode), unicode('é', 'utf8'), 'é'.decode('utf-8')]", [True, "é", "é"]),
        ("", "{'é': 1}.get(u'é'.encode('utf-8'))", 1),
        ("", "[sorted([1, 3], cmp=lambda a, b: cmp(b, a)), iter([5]).next(), math.sqrt(4)]", [[3, 1], 5, 2]),
        ("try:\n\traise KeyError, 'k'\nexcept KeyError, e:\n        k = e.args[0]", "[k, 1 <> 2]", ["k", True]),
        (
            "import StringIO\nf = StringIO.StringIO()\nif 1: print >>f, 'a', {1: 2}, #\nprint >>f, (1 +\n 1)\nprint",
            "f.getvalue()",
            "a {1: 2} 2\n",
        ),
        (
            "import gzip\nwith gzip.open('z', 'wb') as f: f.write(b'a b\\nc\\n')",
            "[[line.strip().split(' ') for line in gzip.open('z', 'rb')], gzip.open('z').read().split('\\n')]",
            [[["a", "b"], ["c"]], ["a b", "c", ""]],
        ),
        (
            "import cPickle\nwith open('p', 'w') as f: f.write(\"S'\\\\xc3\\\\xa9'\\n.\")",
            "[cPickle.load(open('p')), cPickle.load(open('p', 'rb'))]",
            ["é", "é"],
        ),
    ],
)
def test_python_2_idioms(source, expression, expected):
    assert evaluate(source, expression) == expected


def test_binary_files_stay_binary_for_numpy():
    np.save("array.npy", np.arange(3))
    np.arange(6, dtype=np.float32).tofile("raw")
    source = "import numpy as np\nf = open('raw', 'rb')\nf.read(16)"
    values = evaluate(source, "[np.fromfile(f, np.float32).tolist(), np.load(open('array.npy', 'rb')).tolist()]")
    assert values == [[4, 5], [0, 1, 2]]


def test_idioms_reach_the_modules_that_an_old_file_imports_and_no_others():
    Path("tools").mkdir()
    Path("tools/__init__.py").write_text("from half import half")
    Path("tools/half.py").write_text("def half(n):\n    return len(xrange(n)) / 2")
    assert evaluate("import tools", "tools.half(5)") == 2
    assert evaluate("", "7 / 2", paddle=False) == 3.5
    Path("modern.py").write_text("from __future__ import division\nHALF = 7 / 2")
    assert evaluate("import modern", "modern.HALF") == 3.5
    with pytest.raises(RgmError, match=r"(?s)^old.conf:9: NameError.*Hint: .*Python 2"):
        evaluate("", "xrange(2)", paddle=False)
    with pytest.raises(RgmError, match=r"(?s)^old.conf:7: SyntaxError.*Hint: .*Python 2"):
        evaluate("f = lambda (a, b): a", "0")
    with pytest.raises(RgmError, match=r"(?s)^old.conf:8: AttributeError.*Hint: .*Python 2"):
        evaluate("import string\nstring.split('a b')", "0")


def test_a_config_may_take_the_paddle_names_from_a_module_on_its_own_path():
    load()
    for folder in ("shared", "shared/task"):
        Path(folder).mkdir()
    Path("shared/net.py").write_text(CONFIG.format(args=None))
    Path("shared/task/train.conf").write_text(
        "import sys\nsys.path.append('shared')\nfrom net import *\nsettings(batch_size=get_config_arg('n', int) / 2)"
    )
    assert load_config("shared/task/train.conf", "n=7").settings.batch_size == 3
    assert "shared" not in sys.path
