"""A user's program, which runs both alone and under a launcher: `mpiexec -n 2 python mpi_program.py NAME`.

It starts in a folder with notes.csv and notes.toml, and each rank stores what the function NAME found.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import rgm


def opened():
    return rgm.from_config("notes.toml", overrides={"training.num_passes": 5}, threads=1)


def refusal(action):
    """The error that all ranks have, in a block of its own."""
    try:
        with rgm.mpi_ranks() as ranks:
            action(ranks.rank)
    except rgm.RgmError as error:
        return str(error)


def everything():
    model = opened()
    with rgm.mpi_ranks() as ranks:
        name, is_last = f"{ranks.rank}-of-{ranks.size}", ranks.rank == ranks.size - 1
        stop = (lambda history: history[-1].pass_number == 1) if is_last else None
        history = model.fit(save_dir=f"run-{name}", callback=stop, progress=ranks.rank == 0)
        model.save(f"saved-{name}")
        model.predict_to_file("notes.csv", f"predicted-{name}.jsonl")
        (report,) = rgm.load(f"run-0-of-{ranks.size}").test("notes.csv")
        found = {
            "weights": model.parameters.flat.tolist(),
            "costs": [each.cost for each in (*history, report)],
            "scores": model.evaluate("notes.csv"),
            "records": model.predict("notes.csv", batch_size=7),
            "table": model.predict_table("notes.csv").to_dict("list"),
            "fields": model.explain_fields("notes.csv", max_samples=2),
            "checked": [each.name for each in model.check_gradients()],
        }
    found["own"] = len(model.predict([{"text": "good"}] * (2 + ranks.rank))) - ranks.rank
    return name, found


def mistakes():
    model = opened()

    def other_weights(rank):
        changed = opened()
        name = next(iter(changed.parameters))
        changed.parameters[name] = changed.parameters[name] + rank
        changed.evaluate("notes.csv")

    def stops_reading(rank):
        for _ in model.predict_batches("notes.csv", batch_size=7):
            if rank:
                break

    actions = {
        "one calls": lambda rank: rank or model.evaluate("notes.csv"),
        "callback": lambda rank: opened().fit(callback=lambda _: rank or model.evaluate("notes.csv")),
        "settings": lambda rank: model.fit(batch_size=4 + rank),
        "data": lambda rank: model.predict([{"text": "good"}, {"text": ["good", "bad"][rank]}]),
        "weights": other_weights,
        "stops reading": stops_reading,
        "live": lambda rank: model.live(),
    }
    found = {name: refusal(action) for name, action in actions.items()}
    with rgm.mpi_ranks() as ranks:
        batches = model.predict_batches("notes.csv")
    try:
        next(batches)
    except rgm.ConfigError as error:
        found["after the block"] = str(error)
    return ranks.rank, found


def one_raises():
    with rgm.mpi_ranks() as ranks:
        if ranks.rank:
            raise ValueError("the disk is on fire")
        opened().fit()


def one_catches():
    with rgm.mpi_ranks(), suppress(rgm.RgmError):
        opened().fit(save_dir="notes.csv")


def one_has_input():
    with rgm.mpi_ranks():
        opened().predict("-")


def shared_input():
    with rgm.mpi_ranks(share_input=True) as ranks:
        return ranks.rank, opened().predict("-")


def one_shares_input():
    from mpi4py import MPI

    with rgm.mpi_ranks(share_input=MPI.COMM_WORLD.rank == 0):
        pass


def one_leaves():
    with rgm.mpi_ranks() as ranks:
        pass
    if ranks.rank == 0:
        with rgm.mpi_ranks():
            opened().fit()


def separate():
    opened().fit(save_dir=f"run-{os.getpid()}", num_passes=1)
    return os.getpid(), "mpi4py" in sys.modules


if __name__ == "__main__":
    name, found = globals()[sys.argv[1]]() or ("none", None)
    Path(f"{name}.json").write_text(json.dumps(found))
