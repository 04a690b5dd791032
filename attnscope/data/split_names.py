"""Which split a folder's name, or a value in a list, stands for."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from attnscope.errors import InputError, some

WORDS = (
    dict.fromkeys(("train", "training", "trn"), "train")
    | dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev", "eval", "evaluation"), "val")
    | dict.fromkeys(("holdout", "heldout"), "holdout")
    | dict.fromkeys(("test", "testing", "tst"), "test")
)
FILLER = r"(?:data|dataset|set|split|images?|imgs?|dir|folder|public|private|final)"
SPLIT_WORD = re.compile(rf"{FILLER}?({'|'.join(WORDS)}){FILLER}?")
NONE = "none"


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return re.findall(r"[^\W\d_]+", re.sub(r"(h[eo]ld)[\W_]*out", r"\1out", spaced))


def kind(name: str) -> str | None:
    """One of "train", "val", "holdout" and "test", for a name that has one such word in it."""
    kinds = {WORDS[found[1]] for word in _words(name) if (found := SPLIT_WORD.fullmatch(word))}
    return kinds.pop() if len(kinds) == 1 else None


def remainder(name: str) -> str:
    """What else a name says: "seg" of "seg_train", and nothing of "training_set"."""
    return " ".join(word for word in _words(name) if not SPLIT_WORD.fullmatch(word) and not re.fullmatch(FILLER, word))


def by_kind(names: Collection[str]) -> dict[str, str]:
    """The split of each name that has a kind. A hold-out set is the test set where there is a validation set too."""
    kinds = {name: found for name in names if (found := kind(name))}
    holdout = "test" if "val" in kinds.values() else "val"
    return {name: holdout if found == "holdout" else found for name, found in kinds.items()}


@dataclass(frozen=True)
class GivenSplits:
    """What `--splits` says: "none", pairs such as "train=A,val=B", or the one split that all images are in."""

    by_name: dict[str, str]
    of_all: str | None = None

    @classmethod
    def parse(cls, text: str | None) -> "GivenSplits | None":
        if text is None:
            return None
        if "=" not in text and (whole := by_kind([text]).get(text)):
            return cls({}, whole)
        pairs = [] if text.strip().lower() == NONE else [part.partition("=") for part in text.split(",")]
        if any(not name.strip() or kind(split) is None for split, _, name in pairs):
            raise InputError(
                f"--splits takes pairs such as train=NAME,val=NAME, or one split's name, or none, and not '{text}'."
            )
        splits = by_kind([split for split, _, _ in pairs])
        return cls({name.strip().casefold(): splits[split] for split, _, name in pairs})

    def assign(self, names: Collection[str]) -> dict[str, str]:
        """The split of each of `names`. Unless some name is given for training, all that are not given are."""
        if missing := sorted(self.by_name.keys() - {name.casefold() for name in names}):
            raise InputError(f"--splits names {some(missing)}, and there is only {some(sorted(names), 10)}.")
        rest, usual = "other" if "train" in self.by_name.values() else "train", by_kind(names)
        usual = {name: split for name, split in usual.items() if split not in self.by_name.values()}
        return {name: self.by_name.get(name.casefold()) or usual.get(name, rest) for name in names}
