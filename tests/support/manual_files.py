"""Made-up files for the manual's examples to read."""

from pathlib import Path

import numpy as np
import pandas as pd

ACTIVITIES = ["open", "assign", "reply", "close"]


def write_manual_files():
    Path("dialogues.csv").write_text(
        "dialogue,turn,text,act\n" + "".join(f"{n},1,hello there,a{n % 2}\n" for n in range(4))
    )
    Path("train.csv").write_text("text,label\n" + "fine tea today,glad\ncold tea again,sad\n" * 10)
    Path("clicks.csv").write_text("user,item\nann,tea\nann,jam\nbob,tea\nbob,milk\n")
    Path("glove.50d.txt").write_text("tea" + " 0.5" * 50)
    words = [("tea", "NOUN"), ("cools", "VERB"), ("slowly", "ADV")]
    sentence = "".join(f"{n}\t{word}\t_\t{tag}\t_\t_\t0\t_\t_\t_\n" for n, (word, tag) in enumerate(words, 1))
    Path("train.conllu").write_text((sentence + "\n") * 20)
    _write_shop(np.random.default_rng(0))
    _tickets(range(30), "2024-05-01", ACTIVITIES).to_csv("tickets.csv", index=False)
    _tickets(range(5, 9), "2024-12-01", ACTIVITIES[1:3]).to_csv("last_night.csv", index=False)
    _tickets(range(30, 50), "2024-06-01", [*ACTIVITIES, "reopen"]).to_csv("june.csv", index=False)


def _write_shop(random):
    products = [f"p{n}" for n in range(60)]
    pd.DataFrame({"product": products, "aisle": ["tea", "bread", "fruit"] * 20}).to_csv("products.csv", index=False)
    names = [f"c{n}" for n in range(120)]
    customers = pd.DataFrame({"customer": names, "as_of": "2024-04-01", "churned": ["no", "yes"] * 60})
    customers[:100].to_csv("customers.csv", index=False)
    customers[100:].to_csv("later.csv", index=False)
    orders = [
        {"customer": name, "order": f"{name}-{month}", "time": f"2024-0{month}-{day:02}", "product": product}
        for name in names
        for month, day in enumerate(random.integers(1, 28, 4), 1)
        for product in random.choice(products, 3, replace=False)
    ]
    pd.DataFrame(orders).to_csv("orders.csv", index=False)


def _tickets(numbers, start, activities):
    return pd.DataFrame(
        {"ticket": f"t{n}", "time": pd.Timestamp(start) + pd.Timedelta(hours=n + step * (1 + n % 5)), "activity": name}
        for n in numbers
        for step, name in enumerate(activities)
    )
