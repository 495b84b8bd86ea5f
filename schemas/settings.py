"""Typed settings of every stage. The defaults are the `lite` recipe."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from vild.schemas.plugins import is_function_name
from vild.schemas.records import Precision, Record

DEFAULT_TEACHER = "ViT-B-32-quickgelu/openai"
DEFAULT_PROPOSER = "google/owlvit-base-patch32"  # where there are no labels to train one on
PRETRAINED_PROPOSALS = 32  # an image
STAGES = ("import", "rpn", "proposals", "embed", "train", "eval")
SHARD_SIZE = 64  # images: at 300 boxes each, a few minutes of the teacher on two cores
DEFAULT_THRESHOLD = 0.25  # the least score that `detect` reports
LEAST_TILE = 128  # pixels

Method = Literal["vild-ensemble", "vild", "vild-text", "vild-image", "supervised", "supervised-all"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[int, Field(ge=2, le=6)]


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the lower end first")
    return pair


def _loss_name(name: str) -> str:
    if name.lower() in ("l1", "l2"):
        return name.lower()
    if not is_function_name(name):
        raise ValueError("give l1, l2 or package.module:function")
    return name


class Section(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class TrunkSettings(Section):
    """The frozen vision transformer under the student."""

    name: str = "vit_base_patch14_reg4_dinov2.lvd142m"  # in timm
    pretrained: bool = True
    blocks: tuple[PositiveInt, ...] = Field(
        default=(8, 12), min_length=1
    )  # counted from 1; outputs are joined
    long_side: int = Field(default=448, ge=32, le=2048)  # pixels
    colours: bool = True  # a token's features end with its pixels, reduced to 4 x 4
    # On a CPU, its blocks run in 8 bits. None, of a run older than the setting, is off but fits either.
    int8: bool | None = True

    def identity(self) -> dict[str, Any]:
        """What decides the features beside the weights. Listed, so that a new field renames no table."""
        switched_on = {name for name in ("colours", "int8") if getattr(self, name)}
        return self.model_dump(mode="json", include={"name", "blocks", "long_side"} | switched_on)


class Schedule(Section):
    epochs: PositiveFloat
    min_steps: PositiveInt  # so that a small dataset is not left half trained
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.05
    steps: NonNegativeInt = 0  # in place of epochs and min_steps, unless 0
    micro_batch_size: NonNegativeInt = 0  # images in memory at once; 0 is the whole batch
    optimiser: Literal["adamw", "sgd"] = "adamw"

    def total_steps(self, steps_per_epoch: int) -> int:
        return self.steps or max(self.min_steps, round(self.epochs * steps_per_epoch))


class LocaliserSettings(Schedule):
    """The class-agnostic proposal network."""

    version: int = Field(default=2, ge=1, le=2)  # 1 is `LocaliserV1`
    width: int = Field(default=96, ge=8, multiple_of=4)
    balance: Fraction = 0.5  # at 0 all boxes count alike, and at 1 all classes
    epochs: PositiveFloat = 2  # more gain a little on base classes, and lose much on novel ones
    min_steps: PositiveInt = 600
    batch_size: PositiveInt = 4
    learning_rate: PositiveFloat = 2e-3


class HeadSettings(Schedule):
    """The text head and the image head."""

    width: PositiveInt = 512
    distillation_weight: NonNegativeFloat = 0.5
    distillation_loss: Annotated[str, AfterValidator(_loss_name)] = "l1"
    balance: Fraction = 0.5  # as the localiser's, for `lite`
    epochs: PositiveFloat = 4
    min_steps: PositiveInt = 300
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-3


class MaskSettings(Schedule):
    """The class-agnostic mask head, which is built where base objects have masks."""

    enabled: bool = True
    width: int = Field(default=32, ge=4, multiple_of=4)
    epochs: PositiveFloat = 6
    min_steps: PositiveInt = 200
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 3e-3


class RcnnSettings(Schedule):
    """Mask R-CNN, all of whose parts train together. The defaults are the paper's for LVIS."""

    backbone: str = "resnet50"  # in timm
    pretrained: bool = False
    frozen_norms: bool = False  # the backbone's batch norms keep their pretrained statistics
    image_size: int = Field(default=1024, ge=96, le=4096, multiple_of=32)
    jitter: Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ascending)] = (0.1, 2.0)
    flip: bool = True
    least_visible: Fraction = 0.5  # of a stored box's area after cropping, for it to stay in the loss
    pyramid_channels: PositiveInt = 256
    head_channels: PositiveInt = 256
    roi_levels: Annotated[tuple[Level, Level], AfterValidator(_ascending)] = (2, 6)
    image_head: Literal["conv", "mbconv"] = "conv"
    candidates: int = Field(default=1000, ge=2)  # the first stage's boxes an image
    sampled_regions: int = Field(default=512, ge=4)  # of those, in training
    optimiser: Literal["adamw", "sgd"] = "sgd"
    steps: NonNegativeInt = 180_000
    epochs: PositiveFloat = 20
    min_steps: PositiveInt = 1
    batch_size: PositiveInt = 256
    micro_batch_size: NonNegativeInt = 8
    learning_rate: PositiveFloat = 0.32
    weight_decay: NonNegativeFloat = 4e-5

    def identity(self) -> dict[str, Any]:
        """What decides the boxes beside the weights. Listed, so that a new field renames no table."""
        return self.model_dump(mode="json", include={"backbone", "image_size", "roi_levels", "candidates"})


class ScoringSettings(Section):
    temperature: PositiveFloat | None = None  # None is the teacher's own
    base_text_weight: Fraction = 2 / 3  # the text head's exponent; the image head has the rest
    novel_text_weight: Fraction = 1 / 3
    # The paper has none of these four.
    objectness: bool = True
    scenery: bool = True
    background_helps_novel: bool = True
    parts_yield: bool = True


class Settings(Section):
    architecture: Literal["lite", "mask-rcnn"] = "lite"
    method: Method = "vild-ensemble"
    proposals: PositiveInt = 16  # an image
    proposer_recipe: str = ""  # of the proposer that `vild run` trains, where it is not the student's
    teacher: str = DEFAULT_TEACHER
    precision: Precision = "fast"
    words: str = ""  # a GloVe-format file, in place of the teacher's text encoder
    templates: str = "all"  # "all", "one" or a file
    synonyms: bool = True
    repeat_threshold: Fraction = 0  # images of classes that are rarer than this are repeated
    least_objectness: Fraction = (
        0.25  # for a stored proposal to teach localisation, where nothing is labelled
    )
    seed: NonNegativeInt = 0
    trunk: TrunkSettings = TrunkSettings()
    localiser: LocaliserSettings = LocaliserSettings()
    rcnn: RcnnSettings = RcnnSettings()
    heads: HeadSettings = HeadSettings()
    masks: MaskSettings = MaskSettings()
    scoring: ScoringSettings = ScoringSettings()
    feature_cache_gb: NonNegativeFloat = 40  # above this, trunk features are computed at each use
    shard_cache_gb: NonNegativeFloat = 50  # local copies of a remote store's shards; the rest is streamed
    checkpoint_seconds: NonNegativeFloat = 60

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.words and self.method != "vild-text":
            raise ValueError("words goes with method=vild-text, as word vectors are not the teacher's")
        if self.rcnn.frozen_norms and not self.rcnn.pretrained:
            raise ValueError("rcnn.frozen_norms needs rcnn.pretrained")
        return self

    @property
    def lite(self) -> bool:
        return self.architecture == "lite"

    @property
    def distils(self) -> bool:
        return self.method in ("vild-ensemble", "vild", "vild-image")

    @property
    def supervised(self) -> bool:
        return self.method in ("supervised", "supervised-all")

    def uses(self, key: str) -> bool:
        """Whether the architecture reads a setting."""
        section, _, name = key.rpartition(".")
        if self.lite:
            return section != "rcnn"
        if section == "heads":
            return name not in (*Schedule.model_fields, "balance")
        return key == "masks.enabled" or section not in ("trunk", "localiser", "masks")
