"""Writing an outline as a commented TOML config."""

from collections.abc import Mapping

from rgm.layers.config.drafting.recipe import model_sections
from rgm.layers.config.drafting.roles import Outline
from rgm.layers.config.drafting.sections import Section, comment, field_keys

_HEADING = "Written by `rgm init`. Try another value without editing, as in --set training.batch_size=16"
_REMARKS = {
    "held_out": "this share of the samples is the dev set",
    "group_by": "rows that agree here are one sample",
    "per": "one for all of its rows",
    "min_count": "rarer words count as unknown",
    "optional": "some cells are blank",
}


def write_config(outline: Outline, files: Mapping[str, str]) -> str:
    """The config's text. `files` maps 'train', 'dev' and 'test' to paths, as the config should name them."""
    layout = outline.format.to_json()
    held_out = {} if "dev" in files else {"held_out": 0.1}
    keys = {**files, **held_out, "format": layout.pop("kind"), **layout}
    left_out = [f"'{name}' is {role}." for name, role in outline.roles.items() if role.startswith("left out")]
    parts = [
        comment(_HEADING),
        Section("data", keys, ["Paths start from this file's folder."], _REMARKS),
        "\n".join(map(comment, left_out)),
        *(Section(f"inputs.{each.name}", field_keys(each.field), remarks=_REMARKS) for each in outline.task.inputs),
        *model_sections(outline.task),
    ]
    return "\n\n".join(str(part) for part in parts if part) + "\n"
