"""The model card: all that is needed to run a model file correctly. See docs/model-card.md."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, PositiveFloat, field_validator, model_validator

from ripeline.edge.schema import Table

FORMAT_VERSION = 1

Task = Literal["detect", "classify"]
Precision = Literal["fp32", "fp16", "int8", "int8-mixed"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=1, le=8192)]


class InputSpec(Table):
    """The network sees (pixel - mean) / std, for pixels of 0 to 255 in `channels` order."""

    name: str = ""  # of the image input; empty means the first
    width_px: Side
    height_px: Side
    # Set if the network takes any size that is a multiple of this. The size above is then
    # the largest tile to use.
    size_step_px: Side | None = None
    layout: Literal["nhwc", "nchw"] = "nhwc"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1)
    resize: Literal["letterbox", "stretch", "centre-crop"] = "stretch"
    interpolation: Literal["linear", "area", "nearest"] = "linear"
    pad_value: Annotated[int, Field(ge=0, le=255)] = 114
    crop_margin: Annotated[float, Field(ge=-0.4, le=2)] = 0  # of the box, added on each side
    # The network's other inputs, by name, and what each is fed.
    others: dict[str, Literal["width-height", "ones"]] = Field(default_factory=dict)

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.height_px


class Head(Table):
    decoder: str
    # The outputs that the decoder gets, in its order; empty means all, in the file's order.
    outputs: tuple[str, ...] = ()
    options: dict[str, JsonValue] = Field(default_factory=dict)


class Scale(Table):
    """How a detector wants frames resized.

    `pixels` multiplies every frame by `factor`: small fruit keep their size in a larger photo.
    `frame` multiplies the scale at which the frame just fits the input: a close-up stays one.
    """

    relative_to: Literal["pixels", "frame"]
    factor: Annotated[float, Field(gt=0, le=64)] = 1


class Thresholds(Table):
    score: Fraction = 0.25  # a detector's box counts from here
    pick: Fraction = 0.7  # the pooled probability that the `--pick` classes must reach


class Card(Table):
    format_version: int = FORMAT_VERSION
    task: Task
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    ripeness_order: tuple[str, ...] = ()  # least ripe first; leaves out classes such as defects
    precision: Precision = "fp32"
    input: InputSpec
    head: Head
    scale: Scale | None = None  # None: not measured, so it is found on the first frames
    # Small and large fruit (2nd and 98th percentile), in the network's pixels at that scale.
    fruit_px: tuple[PositiveFloat, PositiveFloat] | None = None
    thresholds: Thresholds = Thresholds()
    provenance: dict[str, JsonValue] = Field(default_factory=dict)
    measured: dict[str, JsonValue] = Field(default_factory=dict)

    @field_validator("format_version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(
                f"this ripeline reads version {FORMAT_VERSION}, not {version}; upgrade it"
            )
        return version

    @model_validator(mode="after")
    def _classes_agree(self) -> "Card":
        if strangers := set(self.ripeness_order) - set(self.classes):
            raise ValueError(f"ripeness_order names {sorted(strangers)}, which are not classes")
        return self
