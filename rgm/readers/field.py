"""`Field`: how a column of a file becomes an input of the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from rgm.readers.description import Description
from rgm.readers.spelling import canonical, composed

Tokeniser = Literal["sentences", "words", "spaces", "characters"]
CUTOFF, HELD_OUT = "#cutoff", "#held out"  # the names of internal fields
TYPED = str.maketrans("\u2018\u2019\u201c\u201d\xa0", "''\"\" ")  # what word processors replace as one types
_COARSENESS = {"sentences": 2, "words": 1, "spaces": 1, "characters": 0}


@dataclass(frozen=True)
class Field(Description):
    """One input or target of the model, and how it is read from a file's columns.

    Its depth is the format's groups, plus the lists in a cell, plus its splits. Where a key takes a list, one string
    stands for a list of one. A key that would have no effect is refused.

    Args:
        name: The input's name in the model.
        kind: 'category' is an id: a word, a character, a class. 'categories' makes the innermost list one set, as for
            several labels at once or a basket. 'numbers' is a vector. 'time' is a date, a time or a position, of which
            the model gets the gap since the step before, the time until any cutoff, and a date's hour and weekday.
        column: The column to read, by default `name`. Numbers may take several, which make one vector. A dotted name
            such as 'turns.text' reaches into JSON objects.
        target: Whether this is what is predicted, and so is absent when predicting.
        per: 'sample', or the name of a group, whose rows hold one value or one set between them. A value's rows must
            agree, though some may be blank; for numbers, that needs `optional`.
        separator: Splits a cell before `split` does, as the | in 'a|b'.
        split: How text is tokenised, each adding a level: any of 'sentences', then 'words' (with punctuation split
            off) or 'spaces', then 'characters'.
        lower: Whether to lower-case words.
        max_size: Keep only this many of the commonest words. Others become `<unk>`.
        min_count: Keep only words that are seen at least this often.
        rare_dropout: Word dropout. In training, an input word that was seen n times becomes `<unk>` with probability
            rare_dropout / (rare_dropout + n). 0 turns it off.
        vocabulary: The name of another field, whose ids this one shares.
        marks: Adds `<s>` ('start'), `</s>` ('end') or 'both' around each innermost sequence.
        next_step: Whether each step's target is the following step's value. Of a time, it is the gap until then.
        optional: Whether the value may be blank. A blank target has weight 0, and a blank number is the mean.
        missing: Other spellings of blank, such as '_'.
        class_weights: Weights of a target's classes in the cost: 'balanced', or a table by label whose default is 1.
        size: Makes the innermost list one vector of this many numbers. Without it, a list of numbers is a sequence.
        scale: How numbers are scaled. 'standard' gives mean 0 and standard deviation 1, 'log' does the same after
            sign(x) log(1 + |x|), 'quantile' maps their ranks to a normal distribution, and 'none' leaves them.
        scale_by: A column within each of whose categories numbers are scaled, as a value is beside its parameter.
        flag_blanks: Whether each column of numbers gains a second, which is 1 where it is blank. It needs `optional`.
        elapsed: Whether a time is one number instead: how long after the sample's first it is, on the standard scale.

    Example:
        Field("words", column="text", split="words", lower=True, max_size=20000)
    """

    name: str
    kind: Literal["category", "categories", "numbers", "time"] = "category"
    column: tuple[str, ...] = ()
    target: bool = False
    per: str | None = None
    separator: str | None = None
    split: tuple[Tokeniser, ...] = ()
    lower: bool = False
    max_size: int | None = None
    min_count: int = 1
    rare_dropout: float = 0.25
    vocabulary: str | None = None
    marks: Literal["start", "end", "both"] | None = None
    next_step: bool = False
    optional: bool = False
    missing: tuple[str, ...] = ()
    class_weights: Literal["balanced"] | Mapping[str, float] | None = None
    size: int | None = None
    scale: Literal["standard", "log", "quantile", "none"] = "standard"
    scale_by: str | None = None
    flag_blanks: bool = False
    elapsed: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        numbers, single = self.kind == "numbers", self.kind == "category"
        self.refuse_unless(numbers, "size scale scale_by flag_blanks", "numbers")
        self.refuse_unless(self.has_words, "lower max_size min_count vocabulary rare_dropout", "categories and words")
        self.refuse_unless(self.kind != "time", "split", "text")
        self.refuse_unless(self.scale != "none", "scale_by", "numbers that are scaled")
        self.refuse_unless(self.optional, "flag_blanks", "numbers that may be blank: set optional = true")
        self.refuse_unless(self.target, "next_step class_weights", "targets: set target = true")
        self.refuse_unless(not self.target, "rare_dropout scale_by flag_blanks elapsed", "inputs")
        self.refuse_unless(self.kind == "time", "elapsed", "the kind 'time'")
        self.refuse_unless(single, "marks class_weights", "the kind 'category'")
        self.refuse_unless(self.vocabulary is None, "max_size min_count", f"the field '{self.vocabulary}'")
        self.refuse_unless(len(self.columns) == 1, "size", "a single column")
        if self.kind == "time" and self.target and not self.next_step:
            raise self.refusal("a time is predicted as the gap until the next step: set next_step = true")
        if not self.name:
            raise self.refusal("the name is empty")
        if len(self.columns) > 1 and not numbers:
            raise self.refusal("only numbers take several columns; give each category a field of its own")
        order = [_COARSENESS[split] for split in self.split]
        if order != sorted(set(order), reverse=True):
            raise self.refusal("split goes from sentences to words (or spaces) to characters, each at most once")
        if any(count is not None and not 0 < count < 2**31 for count in (self.max_size, self.min_count, self.size)):
            raise self.refusal("max_size, min_count and size must be from 1 to 2**31 - 1")
        weights = self.class_weights.values() if isinstance(self.class_weights, Mapping) else ()
        if not all(0 <= value < 1e30 for value in (self.rare_dropout, *weights)):
            raise self.refusal("rare_dropout and class_weights must be from 0 to 1e30")
        if self.separator == "":
            raise self.refusal("the separator is empty")

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that this field reads."""
        return self.column or (self.name,)

    @property
    def has_words(self) -> bool:
        """Whether it has a vocabulary, as numbers and times do not."""
        return self.kind in ("category", "categories")

    @property
    def predicts_items(self) -> bool:
        """Whether it is a set of labels or the next word, where one that training never saw counts as a miss."""
        return self.has_words and (self.next_step or self.kind == "categories")

    @cached_property
    def companion(self) -> "Field | None":
        """The field that reads the `scale_by` column, if there is one."""
        if not self.scale_by:
            return None
        return Field(f"#{self.name} by", column=(self.scale_by,), per=self.per, optional=True)

    @property
    def is_weighted(self) -> bool:
        """Whether the fields `weight_name` and `known_name` come with this one."""
        return self.target and (self.optional or self.next_step or self.class_weights is not None)

    @property
    def weight_name(self) -> str:
        """The name of the input that weights the cost: the class's weight, or 0 at a step with no label."""
        return f"{self.name}_weight"

    @property
    def known_name(self) -> str:
        """The name of the input that masks evaluators: 1, or 0 at a step with no label."""
        return f"{self.name}_known"

    def gathers_rows(self, nesting: int) -> bool:
        """Whether the rows of a group bring one member each to a set, as the lines of an order do to its basket.

        Args:
            nesting: How many lists enclose a cell's values.
        """
        return self.kind == "categories" and self.per is not None and not (nesting or self.separator or self.split)

    def spelling(self, word: str) -> str:
        """The normalised form of a word, which vocabularies hold, or '' for a blank.

        Args:
            word: The word as a file spells it.
        """
        if "characters" not in self.split:
            word = word.strip()
        if not word.isascii():
            word = composed(word)
            word = word if self.target else word.translate(TYPED)
        if self.missing and canonical(word) in map(canonical, self.missing):
            return ""
        return word.lower() if self.lower else word


def is_internal(field: Field) -> bool:
    """Whether rgm added a field for its own use, as to order rows by. The model does not see such fields."""
    return field.name.startswith("#")


def with_companions(fields: Sequence[Field]) -> list[Field]:
    """Some fields, and those that read their `scale_by` columns."""
    return [*fields, *(each.companion for each in fields if each.companion)]
