"""Whatever the table and the flags, `init` either refuses them or writes a config that trains."""

import csv
import json
import random
from datetime import datetime, timedelta

import pytest

import rgm
from rgm.errors import RgmError

CELLS = {
    "kind": lambda rng: rng.choice(["view", "add to cart", "buy"]),
    "item_id": lambda rng: rng.randrange(15),
    "zip": lambda rng: f"0{rng.randrange(5)}1",
    "amount": lambda rng: round(rng.lognormvariate(1, 2), 2),
    "count": lambda rng: rng.randrange(6),
    "ok": lambda rng: rng.random() < 0.5,
    "note": lambda rng: " ".join(rng.choices(["so", "it", "goes", "on", "and", "off"], k=rng.randrange(2, 7))),
    "tags": lambda rng: "|".join(rng.sample("abcde", rng.randrange(1, 4))),
    "path": lambda rng: rng.choices("pqr", k=rng.randrange(5)),
    "vector": lambda rng: [round(rng.random(), 2) for _ in range(3)],
    "shipped": lambda rng: f"2024-0{rng.randrange(1, 9)}-1{rng.randrange(9)}",
    "same": lambda rng: "x",
}


def table(rng):
    """Rows with some of the usual keys, and some columns that change in every row, or once a visit or a user."""
    keys = [name for name in ("user_id", "visit", "time", "step") if rng.random() < 0.75]
    scopes = {name: rng.choice([3, 3, 3, 2, 1]) for name in rng.sample(sorted(CELLS), rng.randrange(1, 6))}
    blanks = {name: rng.choice([None, "", "NA"]) for name in scopes if rng.random() < 0.25}
    rows, cells, has_ties = [], {}, rng.random() < 0.4
    for user in range(rng.choice([1, 3, 25, 25])):
        for visit in range(rng.randrange(1, 5)):
            for step in range(rng.randrange(1, 6)):
                time = datetime(2024, 1, 1) + timedelta(user + 9 * visit, 0 if has_ties else 70 * step)
                own = {"user_id": f"u{user}", "visit": visit, "time": str(time), "step": step}
                row = {name: own[name] for name in keys}
                for name, scope in scopes.items():
                    cell = blanks[name] if name in blanks and rng.random() < 0.1 else CELLS[name](rng)
                    row[name] = cells.setdefault((name, *(user, visit, step)[:scope]), cell)
                rows.append(row)
    return rng.sample(rows, len(rows)) if rng.random() < 0.3 else rows, sorted(scopes)


def write(name, rows):
    with open(name, "w", newline="") as file:
        if name.endswith("jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    return name


def drafted(seed):
    """The draft for a random table and random flags, or None if they are refused."""
    rng = random.Random(seed)
    rows, columns = table(rng)
    file, labels = (
        write(rng.choice(["a.csv", "a.jsonl"]), rows),
        rng.sample(columns, min(len(columns), rng.choice([1, 1, 2]))),
    )
    options = {rng.choice(["next_step", "history", "one_way", "overwrite", "overwrite"]): True, "overwrite": True}
    if rng.random() < 0.25:
        options["held_out"] = rng.choice(["last", "2024-01-25"])
    if rng.random() < 0.2:
        options["kind"] = {
            rng.choice(list(rows[0])): rng.choice(["category", "numbers", "text", "time", "set", "sequence"])
        }
    if rng.random() < 0.2:
        options[rng.choice(["feed", "drop", "group_by", "order_by"])] = rng.choice(list(rows[0]))
    if "user_id" in rows[0] and rng.random() < 0.25:
        samples = [{"user_id": f"u{n}", "as_at": "2024-01-28", "age": n % 7 + 20, "left": n % 2} for n in range(27)]
        options |= {"events": file, "cutoff": rng.choice([None, "as_at"])}
        file, labels = write("b.csv", samples), rng.choice([["left"], ["left"], labels])
    try:
        return rgm.init(file, labels, **options)
    except RgmError:
        return None


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_a_config_that_is_written_trains(folder, first):
    drafts = 0
    for seed in range(first, first + 20):
        if draft := drafted(seed):
            drafts += 1
            [report, *_] = rgm.from_config(draft, threads=1).fit(num_passes=1)
            assert report.cost == report.cost, draft.text
    assert drafts >= 8
