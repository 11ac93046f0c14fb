"""A small task for each kind of target, with random samples as JSON records, for the tests of scores.

Test samples have what training samples lack: unseen labels, blanks, and numbers beyond the range of training.
"""

import json
import random
from pathlib import Path

import pytest

import rgm

ITEMS = [f"item{number}" for number in range(16)]
READER = """
[inputs.x]
[layers.embedded]
type = "embedding"
input = "x"
size = 6
"""
POOLED = READER + '[layers.state]\ntype = "pooling"\ninput = "embedded"\n'
STEPWISE = READER + '[layers.state]\ntype = "fc"\ninput = "embedded"\nsize = 6\n'
PAST = """
[inputs.past]
column = "y"
{keys}
[layers.embedded]
type = "{layer}"
input = "past"
size = 6
[layers.state]
type = "simple_gru2"
input = "embedded"
size = 6
"""
PAST_ITEMS = PAST.format(keys="min_count = 2", layer="embedding")
PAST_BASKETS = PAST.format(keys='kind = "categories"\nmin_count = 2', layer="fc")
PAST_NUMBERS = PAST.format(keys='kind = "numbers"', layer="fc")
PAST_TIMES = PAST.format(keys='kind = "time"', layer="fc")
ITEM_SOFTMAX = '[layers.items]\ntype = "item_softmax"\ninput = "state"\nsize = "y"\nhistory = "past"\n'
RANKED = 'prediction = "items"\nvocabulary = "past"\nnext_step = true\nsampled = 4'


def item(draw):
    """Popular items, and now and then one that is never seen again."""
    if draw.random() < 0.2:
        return f"rare{draw.randrange(10**9)}"
    return draw.choices(ITEMS, range(len(ITEMS), 0, -1))[0]


def basket(draw):
    return sorted({item(draw) for _ in range(draw.randrange(1, 5))})


def each_step(label):
    return lambda draw, steps, new: [label(draw) for _ in range(steps)]


def tags(*names):
    return each_step(lambda draw: draw.choice(names))


def some_labels(draw, steps, new):
    return draw.sample("abcdefgh" if new else "abcdef", draw.randrange(0 if new else 1, 4))


def times(draw, steps, new):
    return sorted(f"2024-03-{draw.randrange(10, 30)} {draw.randrange(10, 24)}:00" for _ in range(steps))


BIO = tags("O", "B-PER", "I-PER", "B-LOC", "I-LOC")
# The layers, the target's keys, and a sample's label from a random source, its steps and whether it is for testing.
TASKS = {
    "two": (POOLED, "", lambda draw, steps, new: draw.choice(["no", "no", "yes"])),
    "several": (POOLED, "optional = true", lambda draw, steps, new: draw.choice(["", *"aabbcd", *"z" * new])),
    "rare": (POOLED, "min_count = 2", lambda draw, steps, new: item(draw)),
    "bio": (STEPWISE, "", BIO),
    "bioes": (STEPWISE, "", tags("O", *(f"{letter}-{kind}" for letter in "BIES" for kind in "XY"))),
    "crf": (STEPWISE, "crf = true", BIO),
    "labels": (POOLED, 'kind = "categories"', some_labels),
    "next_item": (PAST_ITEMS, 'vocabulary = "past"\nnext_step = true', each_step(item)),
    "next_unfed": (STEPWISE, "next_step = true", each_step(item)),
    "next_of_two": (PAST_ITEMS, 'vocabulary = "past"\nnext_step = true', tags("0", "1", "1")),
    "next_basket": (PAST_BASKETS, 'kind = "categories"\nvocabulary = "past"\nnext_step = true', each_step(basket)),
    "next_ranked_item": (PAST_ITEMS + ITEM_SOFTMAX, RANKED, each_step(item)),
    "next_ranked_basket": (PAST_BASKETS + ITEM_SOFTMAX, f'{RANKED}\nkind = "categories"', each_step(basket)),
    "number": (POOLED, 'kind = "numbers"', lambda draw, steps, new: draw.gauss(50, 9)),
    "ranked_number": (POOLED, 'kind = "numbers"\nscale = "quantile"', lambda draw, _, new: draw.gauss(5 * new, 2)),
    "vector": (
        POOLED,
        'kind = "numbers"\nsize = 2\nscale = "log"',
        lambda draw, *_: [draw.random(), 99 * draw.random()],
    ),
    "next_number": (PAST_NUMBERS, 'kind = "numbers"\nnext_step = true', each_step(lambda draw: draw.gauss(3, 1))),
    "next_gap": (PAST_TIMES, 'kind = "time"\nnext_step = true', times),
}


def samples(task, count, new):
    draw = random.Random(f"{task} {new}")
    lengths = [draw.randrange(1, 9) for _ in range(count)]
    return [{"x": draw.choices("pqrstuvw", k=steps), "y": TASKS[task][2](draw, steps, new)} for steps in lengths]


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in records))


def write_task(task, folder=Path()):
    """Write config.toml, train.jsonl and test.jsonl, and return the training and the test samples."""
    train, test = samples(task, 80, new=False), samples(task, 50, new=True)
    write_lines(folder / "train.jsonl", train)
    write_lines(folder / "test.jsonl", test)
    layers, keys, _ = TASKS[task]
    keys = keys if "prediction" in keys else f'input = "state"\n{keys}'
    (folder / "config.toml").write_text(
        f'[data]\nformat = "jsonl"\ntrain = "train.jsonl"\n{layers}\n[targets.y]\n{keys}\n'
        '[training]\nlearning_method = "adam"\nlearning_rate = 0.03\nnum_passes = 2\n'
    )
    return train, test


def trained(task, folder=Path()):
    """A task's model after a little training, with its training and its test samples."""
    train, test = write_task(task, folder)
    model = rgm.from_config(folder / "config.toml", threads=1)
    model.fit()
    return model, train, test


def close(wanted):
    """Nested JSON values that equal any others whose numbers differ only by the rounding of float32."""
    if isinstance(wanted, dict):
        return {key: close(item) for key, item in wanted.items()}
    if isinstance(wanted, list):
        return list(map(close, wanted))
    return pytest.approx(wanted, rel=1e-5, abs=1e-6) if isinstance(wanted, float) else wanted
