"""Whether the pictures are fine enough for the detector to see fruit at all."""

from ripeline.edge.models.card import Card
from ripeline.edge.perception.scaling import FruitPx, factor_for
from ripeline.survey.options import SurveyOptions

_USUAL_FRUIT_CM = 8
# Enlarging a picture adds no detail, so no model does much with fewer of the camera's pixels.
_FEWEST_PX = 12
_SIZE_RANGE = (0.6, 1.4)


def expected_fruit_px(options: SurveyOptions, ground_m_per_px: float | None) -> FruitPx | None:
    """The fruit's size in these pictures, if the user gave it in pixels or in centimetres."""
    if options.fruit_px or not (options.fruit_cm and ground_m_per_px):
        return options.fruit_px
    size_px = round(float(options.fruit_cm / 100 / ground_m_per_px), 1)
    if size_px < _FEWEST_PX:
        return None
    return size_px * _SIZE_RANGE[0], size_px * _SIZE_RANGE[1]


def coarseness_warning(
    options: SurveyOptions, card: Card, ground_m_per_px: float | None, picture_px: tuple[int, int]
) -> str | None:
    if ground_m_per_px is None or card.scale is None:
        return None
    factor = factor_for(card.scale, picture_px, card.input)
    needed_px = max((card.fruit_px or (_FEWEST_PX,))[0] / factor, _FEWEST_PX)
    fruit_cm = options.fruit_cm or _USUAL_FRUIT_CM
    size_px = fruit_cm / 100 / ground_m_per_px
    if options.fruit_px and not options.fruit_cm:
        size_px = sum(options.fruit_px) / 2
        fruit_cm = 100 * size_px * ground_m_per_px
    if size_px >= needed_px:
        return None
    advice = f"Fly lower, for {fruit_cm / needed_px:.2g} cm per pixel or finer."
    if size_px >= _FEWEST_PX and not (options.fruit_cm or options.fruit_px):
        advice += " Or give --fruit-cm, and the pictures are enlarged to suit the model."
    elif not options.fruit_cm:
        advice += " If your fruit are larger, give --fruit-cm."
    return (
        f"The ground resolution, {100 * ground_m_per_px:.2g} cm per pixel, is too coarse for this "
        f"model. A fruit of {fruit_cm:.3g} cm is {size_px:.1f} px across and the model needs "
        f"{needed_px:.0f}, so it will miss fruit, and what it finds may be something else. {advice}"
    )
