"""Generated ids as the text of the original trainer's result file."""

from collections.abc import Sequence

from rgm.errors import ConfigError
from rgm.ragged import Ragged


def format_results(
    ids: Ragged,
    scores: Ragged | None = None,
    labels: Sequence[int] | None = None,
    words: Sequence[str] | None = None,
    delimited: bool = True,
) -> str:
    """Format a batch: a line for each flat sample, and a paragraph for each that is nested or ranked.

    Args:
        ids: The ids, nested at most twice.
        scores: For a beam, the score of each inner sequence.
        labels: The number that starts each sample. By default its place in the batch.
        words: The word to write for each id. There must be one for every id.
        delimited: Whether a space comes before each token.
    """
    if ids.depth > 2:
        raise ConfigError("a result file holds ids that are nested at most twice")
    separator = " " if delimited else ""

    def tokens(sequence: list[int]) -> str:
        spelt = (str(each) if words is None or each < 0 else words[each] for each in sequence)
        return "".join(separator + word for word in spelt)

    lines, ranked = [], None if scores is None else scores.tolist()
    for number, sample in enumerate(ids.tolist()):
        label = number if labels is None else labels[number]
        if ids.depth < 2:
            lines.append(f"{label}\t{tokens(sample if ids.depth else [sample])}")
        elif ranked is None:
            lines.append(str(label) + "".join(f"\t{tokens(each)}\n" for each in sample or [[]]))
        else:
            results = enumerate(zip(ranked[number], sample, strict=True))
            lines += [str(label), *(f"{rank}\t{score:g}\t{tokens(path)}" for rank, ((score,), path) in results), ""]
    return "".join(f"{line}\n" for line in lines)
