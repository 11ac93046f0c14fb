"""What a column's name suggests. A name is only ever a hint, to be weighed with the column's values."""

import re
from dataclasses import dataclass
from functools import cached_property


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


IDS = _words("id ids uid uuid guid key")
# OWNERS have a history. BASKETS and PASSAGES are groups of rows within one, and ITEMS recur across histories.
OWNERS = _words(
    "account admission card case client conversation customer device dialog dialogue doc document engine episode "
    "household learner machine member patient person player recording sample sequence series shopper stay student "
    "subject thread trace trial trip user vehicle visitor"
)
PURCHASES = _words("basket cart invoice order receipt transaction")
BASKETS = PURCHASES | _words("encounter visit")
PASSAGES = _words("paragraph sentence session utterance")
ITEMS = _words(
    "activity ad article artist book brand category concept course exercise game item lesson movie page problem "
    "product question sku skill song track video"
)
CODES = _words(
    "category class cluster code cpt dow icd intent kind label mcc name postcode region state status token type "
    "weekday zip zipcode"
)
DURATIONS = _words("delay duration dwell elapsed latency lead length response spent taken wait waiting watch")
QUANTITIES = DURATIONS | _words(
    "age amount balance cost count demand distance dose float height income level load price qty quantity rate "
    "revenue sales score size spend sum temperature total units value volume weight"
)
MEASUREMENTS = _words("measurement reading result value valuenum")
CALENDAR = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
CLOCKS = _words("at date datetime epoch t time timestamp ts") | frozenset(CALENDAR)  # when something happened
POSITIONS = _words("frame idx index line no nr order pos position row seq step timestep turn")
TEXTS = _words("body comment content message query question review sentence text title utterance")
WORDS = _words("form token tokens word words")
LABELS = _words("class label labels tag tags target targets y")
ANNOTATIONS = _words("chunk deprel feats gold label labels lemma ner pos prediction tag tags target targets upos xpos")
BOOKKEEPING = _words("annotator filename fold partition path split subset url")
_PAST = _words("before lag last past prev previous prior")
_FUTURE = _words("after eventual final future later next outcome subsequent")

_TYPED = re.compile(r"(.+):(token|float)(?:_seq)?")  # as in item_id:token
_NUMBERING = IDS | {"no", "nr", "num", "number"}


@dataclass(frozen=True)
class Name:
    """A column's name, as words."""

    text: str

    @cached_property
    def words(self) -> list[str]:
        """Its words in lower case, without any type: 'userId', 'userid' and 'User ID:token' give ['user', 'id']."""
        text = typed[1] if (typed := _TYPED.fullmatch(self.text)) else self.text
        words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
        if words and (stem := words[-1].removesuffix("id")) != words[-1] and stem in OWNERS | BASKETS | ITEMS:
            return [*words[:-1], stem, "id"]
        return words

    @property
    def stated_type(self) -> str | None:
        """'token' or 'float', where the header gives a type."""
        return typed[2] if (typed := _TYPED.fullmatch(self.text)) else None

    @property
    def is_id(self) -> bool:
        return self.ends_in(IDS) or self.words[:1] == ["id"]

    @property
    def is_row_number(self) -> bool:
        """Whether it is what pandas and R call the index that they save."""
        return not self.text or self.words == ["unnamed"]

    @property
    def is_cutoff(self) -> bool:
        return self.mentions(_words("asof cutoff snapshot")) or self.words[:2] in (["as", "of"], ["cut", "off"])

    @property
    def is_of_future(self) -> bool:
        return self.mentions(_FUTURE) and not self.mentions(_PAST)

    def ends_in(self, words: frozenset[str]) -> bool:
        """Whether its last word is one of these."""
        return not words.isdisjoint(self.words[-1:])

    def mentions(self, words: frozenset[str]) -> bool:
        """Whether it has any of these words."""
        return not words.isdisjoint(self.words)

    def stands_for(self, things: frozenset[str]) -> bool:
        """Whether it names one of these things, as 'item', 'item_no' and 'shop_item' do, but not 'num_item'."""
        words = self.words[:-1] if self.ends_in(_NUMBERING) else self.words[1:] if self.is_id else self.words
        is_amount = not (_NUMBERING | QUANTITIES | {"n"}).isdisjoint(words[:-1]) or (len(words) > 2 and not self.is_id)
        return not is_amount and not things.isdisjoint(words[-1:])

    def lists(self, things: frozenset[str]) -> bool:
        """Whether it names one or several of these things, as both 'item' and 'items' do."""
        return self.stands_for(things | {f"{thing}s" for thing in things})
