"""Signs that are none of the 43, above all their look-alikes.

Left out on purpose, since each could be taken for a design of one of the 43: a single hump, a
side road, and any person, two-wheeler or deer in a red triangle.
"""

from tsr_jax.drawing import frames, german, pictograms, symbols
from tsr_jax.drawing.font import sample_word, write_lines, write_text
from tsr_jax.drawing.frames import Style
from tsr_jax.drawing.german import Arrow, Painter
from tsr_jax.drawing.pen import Pen, sample_choice

# A number that is repeated is drawn more often.
OTHER_LIMITS = (5, 15, 25, 35, 45, 55, 65, 75, 140, *(10, 110, 130) * 2, *(40, 90) * 3)
OTHER_ENDS = (10, 20, 30, 30, 40, 50, 50, 60, 60, 60, 70, 70, 90, 100, 110, 120, 130)

_EITHER_WAY: Arrow = (
    "line 10 0,38 0,12 ~0,-8 20,-8; line 10 0,12 ~0,-8 -20,-8",
    ((20, -8, 90, 0.9), (-20, -8, -90, 0.9)),
)
_BOTH_SIDES: Arrow = ("line 10 -20,10 0,-20 20,10", ((-19, 9, -146, 0.9), (19, 9, 146, 0.9)))
_U_TURN: Arrow = (
    "line 10 17,34 17,-10 ~17,-30 0,-30 ~-17,-30 -17,-10 -17,12",
    ((-17, 11, 180, 0.9),),
)


def _sample_mirror(pen: Pen, style: Style) -> Pen:
    return pen.transform(x_scale=sample_choice(style.rng, (1, -1)))


def _draw_slash(pen: Pen, style: Style, *angles: float, reach: float = 45) -> None:
    width = style.rng.uniform(6, 11)
    for angle in angles:
        pen.transform(angle=angle).set_ink(style.palette.red).draw_stroke(
            [-reach * 1j, reach * 1j], width
        )


def _draw_symbol(pen: Pen, style: Style, choices: tuple[str, ...]) -> None:
    """One of the choices, or else a made-up pictogram or letters."""
    kind = style.rng.random()
    if kind < 0.72:
        _sample_mirror(pen, style).draw(sample_choice(style.rng, choices))
    elif kind < 0.88:
        symbols.draw_random_pictogram(pen, style.rng)
    else:  # Without the letters that pass for digits or an exclamation mark.
        write_text(pen, sample_choice(style.rng, "AEHKMPRWX"), 80, 90, style.rng)


def _draw_road_users(pen: Pen, style: Style) -> None:
    """One road user, a parent and child, or two kinds above or beside each other."""
    kind, rng = style.rng.random(), style.rng
    if kind < 0.4:
        _draw_symbol(pen.transform(scale=0.62), style, symbols.ROAD_USERS)
    elif kind < 0.55:
        _draw_parent_and_child(pen.transform(scale=0.66), style)
    else:
        axis = sample_choice(rng, (1j, 1j, 1))
        if rng.random() < 0.75:
            pen.draw_stroke([-38j * axis, 38j * axis], 2)
        first, second = (
            pen.transform(side * axis.real, side * axis.imag, 0.34)
            for side in rng.permutation((-19, 19)).tolist()
        )
        first.draw(sample_choice(rng, (pictograms.BICYCLE, pictograms.BICYCLE, symbols.MOTORCYCLE)))
        if rng.random() < 0.6:
            _draw_parent_and_child(second, style)
        else:
            second.draw(sample_choice(rng, symbols.ROAD_USERS))


def _draw_parent_and_child(pen: Pen, style: Style) -> None:
    standing = (
        "dot 8 0,-42; fill -10,-31 10,-31 17,18 -17,18; line 8 -6,16 -6,50; line 8 6,16 6,50;"
        "limb 6 -10,-28 -21,2; limb 6 10,-28 22,2"
    )
    pen = _sample_mirror(pen, style)
    pen.transform(-13).draw(standing)
    pen.transform(24, 20, 0.6).draw(standing)


def _draw_speed_limit(pen: Pen, style: Style) -> None:
    german.draw_speed_limit(pen, style, sample_choice(style.rng, OTHER_LIMITS))


def _draw_end_of_limit(pen: Pen, style: Style) -> None:
    german.draw_end_of_limit(pen, style, sample_choice(style.rng, OTHER_ENDS))


def _draw_blue_speed(pen: Pen, style: Style) -> None:
    """A minimum speed on a disc or an advised one on a square, or the end of either."""
    if style.rng.random() < 0.65:
        inner = frames.draw_blue_disc(pen, style)
    else:
        inner = frames.draw_board(pen, 100, 100, style.palette.blue, style.palette.white)
    german.write_speed(inner.transform(scale=1.15), style, 10 * int(style.rng.integers(2, 14)))
    if style.rng.random() < 0.3:
        _draw_slash(pen, style, 45, reach=48)


def _draw_size_limit(pen: Pen, style: Style) -> None:
    pen, rng = frames.draw_red_ring(pen, style), style.rng
    number = sample_choice(
        rng, (f"{rng.integers(2, 13)}", f"{rng.integers(1, 8)},{rng.integers(1, 10)}")
    )
    if rng.random() < 0.4:
        write_text(pen, number + "t", rng.uniform(27, 38), 58, rng)
        return
    write_text(pen, number + "m", 23, 46, rng)
    angle = sample_choice(rng, (0, 90))
    for side in (0, 180):
        pen.transform(angle=angle + side).draw("fill -9,-36 9,-36 0,-23")


def _draw_no_stopping(pen: Pen, style: Style) -> None:
    inner = frames.draw_red_ring(pen, style._replace(background=style.palette.blue))
    _draw_slash(pen, style, *sample_choice(style.rng, ((-45,), (-45, 45))))
    if style.rng.random() < 0.3:
        arrow = inner.transform(
            0, sample_choice(style.rng, (-25, 25)), 0.28, angle=sample_choice(style.rng, (90, -90))
        )
        arrow.set_ink(style.palette.white).draw(symbols.ARROW)


def _draw_prohibition(pen: Pen, style: Style) -> None:
    inner, kind = frames.draw_red_ring(pen, style), style.rng.random()
    if kind < 0.4:
        _draw_road_users(inner.transform(scale=0.9), style)
    elif kind < 0.8:
        _draw_symbol(inner.transform(scale=0.55), style, symbols.UNRELATED)
    elif kind < 0.9:  # Give way to oncoming traffic.
        inner.transform(-14, 0, 0.52, angle=180, x_scale=0.7).draw(symbols.ARROW)
        inner.transform(14, 0, 0.52, x_scale=0.7).set_ink(style.palette.red).draw(symbols.ARROW)
    else:  # Customs, police and the like.
        inner.draw("line 7 -28,0 28,0")
        for y in (-15, 15):
            write_text(inner.transform(y=y), sample_word(style.rng, 4, 6), 13, 48, style.rng)
    if kind < 0.8 and style.rng.random() < 0.3:
        _draw_slash(pen, style, -45)


def _draw_no_turn(pen: Pen, style: Style) -> None:
    arrows = (symbols.BENT_ARROW, symbols.BENT_ARROW, symbols.U_TURN, symbols.U_TURN, symbols.ARROW)
    _draw_symbol(frames.draw_red_ring(pen, style).transform(scale=0.56), style, arrows)
    _draw_slash(pen, style, sample_choice(style.rng, (-45, -45, 45)))


def _draw_blue_path(pen: Pen, style: Style) -> None:
    _draw_road_users(frames.draw_blue_disc(pen, style).transform(scale=1.12), style)
    if style.rng.random() < 0.12:
        _draw_slash(pen, style, 45, reach=48)


def _draw_blue_arrow(pen: Pen, style: Style) -> None:
    if style.rng.random() < 0.55:
        german.draw_mandatory(pen, style, german.AHEAD, angle=sample_choice(style.rng, (90, -90)))
    else:
        german.draw_mandatory(
            pen, style, sample_choice(style.rng, (_EITHER_WAY, _BOTH_SIDES, _U_TURN))
        )


def _draw_warning(pen: Pen, style: Style) -> None:
    pen, rng = frames.draw_triangle(pen, style), style.rng
    kind = rng.random()
    if kind < 0.35:
        _sample_mirror(pen, style).draw(sample_choice(rng, symbols.HAZARDS))
    elif kind < 0.41:  # The road narrows on the left.
        pen.transform(x_scale=-1).draw(f"{pictograms.STRAIGHT_EDGE};{pictograms.NARROWING_EDGE}")
    elif kind < 0.5:
        side = sample_choice(rng, (1, -1))
        pen.transform(x_scale=side).draw(symbols.SLOPE)
        write_text(
            pen.transform(2 * side, 10, angle=22 * side), f"{rng.integers(5, 21)}%", 11, 25, rng
        )
    elif kind < 0.57:
        german.draw_roundabout(pen.transform(0, 13, 0.44), style)
    elif kind < 0.62:  # A queue.
        for x, y, scale in ((-6, 6, 0.13), (0, 13, 0.17), (7, 21, 0.21)):
            pen.transform(x, y, scale).draw(pictograms.CAR_REAR[0])
    else:
        _draw_symbol(pen.transform(0, 15, 0.34), style, symbols.UNRELATED)


def _draw_end_of_priority(pen: Pen, style: Style) -> None:
    german.draw_priority_road(pen, style)
    frames.draw_cancellation(pen.transform(scale=0.75), style)


def _draw_yellow_diamond(pen: Pen, style: Style) -> None:
    background = sample_choice(
        style.rng, (style.palette.yellow,) * 4 + ((245, 120, 20), (200, 230, 40))
    )
    pen = frames.draw_diamond(pen, style, background)
    if style.rng.random() < 0.25:
        write_lines(pen, 52, 42, style.rng)
    else:
        _draw_symbol(pen.transform(scale=0.5), style, symbols.ANY)


def _draw_blue_square(pen: Pen, style: Style) -> None:
    palette, rng = style.palette, style.rng
    pen = frames.draw_board(
        pen, sample_choice(rng, (100, 100, 70)), 100, palette.blue, palette.white
    )
    kind = rng.random()
    if kind < 0.25:
        write_text(pen, "P", 68, 60, rng)
    elif kind < 0.5:  # A pedestrian crossing.
        pen.draw("fill 0,-42 43,38 -43,38")
        pen = _sample_mirror(pen, style).set_ink(palette.black).transform(0, -2, 1.2)
        pen.transform(0, 8, 0.38).draw(sample_choice(rng, pictograms.WALKER))
        pen.draw(pictograms.ZEBRA)
    else:
        if kind < 0.65:
            pen = frames.draw_board(pen, 60, 60, palette.white, palette.white).transform(scale=0.7)
            pen = pen.set_ink(sample_choice(rng, (palette.black, palette.red)))
        _draw_symbol(pen.transform(scale=0.68), style, symbols.ANY)


def _draw_board(pen: Pen, style: Style) -> None:
    """Direction boards, plates, one-way signs and chevrons."""
    p, rng = style.palette, style.rng
    background, ink = sample_choice(rng, (
        (p.white, p.black), (p.white, p.black), (p.yellow, p.black), (p.blue, p.white),
        (p.green, p.white), (p.red, p.white), (p.white, p.red), (p.black, p.white),
        ((110, 60, 30), p.white),
    ))  # fmt: skip
    width, height = sample_choice(rng, ((100, rng.uniform(35, 100)), (rng.uniform(65, 100), 100)))
    pen, kind = frames.draw_board(pen, width, height, background, ink), rng.random()
    if kind < 0.45:
        write_lines(pen, width - 14, height - 10, rng)
    elif kind < 0.65:
        pen.transform(scale=min(width, height) / 115, angle=45 * int(rng.integers(8))).draw(
            symbols.ARROW
        )
    else:
        _draw_symbol(pen.transform(scale=min(width, height) / 130), style, symbols.ANY)


def _draw_american_limit(pen: Pen, style: Style) -> None:
    pen = frames.draw_board(pen, 80, 100, style.palette.white, style.palette.black)
    for y, word in ((-33, "SPEED"), (-13, "LIMIT")):
        write_text(pen.transform(y=y), word, 15, 62, style.rng)
    write_text(pen.transform(y=21), str(5 * style.rng.integers(1, 17)), 40, 62, style.rng)


def _draw_odd_disc(pen: Pen, style: Style) -> None:
    """A bus stop, the end of some other restriction, or any symbol on a plain disc."""
    palette, kind = style.palette, style.rng.random()
    if kind < 0.3:
        stop = style._replace(
            palette=palette._replace(red=palette.green), background=palette.yellow
        )
        write_text(frames.draw_red_ring(pen, stop).set_ink(palette.green), "H", 48, 50, style.rng)
    elif kind < 0.5:
        inner = frames.draw_white_disc(pen, style).transform(scale=0.7)
        inner.draw(
            sample_choice(
                style.rng, (symbols.HORN, symbols.U_TURN, "ring 48 14 0,0; line 12 -32,-32 32,32")
            )
        )
        frames.draw_cancellation(pen, style)
    else:
        background = sample_choice(
            style.rng, (palette.blue, palette.blue, palette.green, palette.black)
        )
        _draw_symbol(
            frames.draw_plain_disc(pen, style, background).transform(scale=0.65),
            style,
            symbols.UNRELATED,
        )


def _draw_level_crossing(pen: Pen, style: Style) -> None:
    spread = style.rng.uniform(30, 60)
    for angle in (spread, -spread):
        arm = pen.transform(angle=angle)
        arm.set_ink(style.palette.red).draw("line 14 0,-52 0,52")
        arm.set_ink(style.palette.white).draw("line 14 0,-30 0,30")


_WEIGHTS: dict[Painter, int] = {
    _draw_speed_limit: 20, _draw_end_of_limit: 8, _draw_blue_speed: 5, _draw_size_limit: 5,
    _draw_no_stopping: 6, _draw_prohibition: 10, _draw_no_turn: 5, _draw_blue_path: 7,
    _draw_blue_arrow: 5, _draw_warning: 17, _draw_end_of_priority: 2, _draw_yellow_diamond: 4,
    _draw_blue_square: 6, _draw_board: 7, _draw_american_limit: 1, _draw_odd_disc: 3,
    _draw_level_crossing: 1,
}  # fmt: skip
_WEIGHTED_PAINTERS = [painter for painter, share in _WEIGHTS.items() for _ in range(share)]


def draw_other(pen: Pen, style: Style) -> None:
    sample_choice(style.rng, _WEIGHTED_PAINTERS)(pen, style)
