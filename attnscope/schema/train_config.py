"""All that is needed to train a run again."""

from dataclasses import asdict, dataclass, field
from typing import Any

from attnscope.errors import InputError

AUGMENTATIONS = ("none", "basic", "heavy")
PROBES = 96


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The arguments of `attnscope.train`, with the recipe's values filled in. See there for each.

    `attnscope.train(**config.options() | finding.remedy)` trains again with a finding's remedy.
    """

    data: str
    model: str
    epochs: int
    pretrained: bool = False
    augment: str = "basic"
    teacher: str | None = None
    masks: str | None = None
    task: str | None = None
    balance: bool = True
    splits: str | None = None
    file_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    seed: int = 0
    probes: int = PROBES
    size: int
    batch_size: int
    lr: float
    weight_decay: float
    warmup: float
    clip: float
    smoothing: float
    dropout: float
    drop_path: float
    attention_dropout: float
    mimetic: bool = False
    conv_stem: bool = False
    blank: tuple[float, ...] | None = None
    methods: list[str] | None = None
    arguments: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.augment not in AUGMENTATIONS:
            raise InputError(f"There is no augmentation '{self.augment}'. Choose from {', '.join(AUGMENTATIONS)}.")
        if self.epochs < 1 or self.batch_size < 2 or not self.lr > 0 or not min(self.weight_decay, self.clip) >= 0:
            raise InputError("Training needs an epoch, batches of two, a rate above 0, and no negative decay or clip.")
        for name in ("warmup", "smoothing", "dropout", "drop_path", "attention_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} is a share, from 0 to below 1, not {getattr(self, name)}.")
        if self.pretrained and (self.mimetic or self.conv_stem):
            raise InputError("--mimetic and --conv-stem are for new weights, and would undo --pretrained.")

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `attnscope.train`."""
        return asdict(self)
