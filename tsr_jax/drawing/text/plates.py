"""Templates of supplementary plates, and of objects that must not be mistaken for them."""

import random

from tsr_jax.drawing.text import corpus
from tsr_jax.drawing.text.corpus import Span
from tsr_jax.drawing.text.template import (
    BLACK,
    BLUE,
    BROWN,
    GRAY,
    GREEN,
    ORANGE,
    RED,
    SIZE,
    WHITE,
    YELLOW,
    Template,
)
from tsr_jax.drawing.text.typesetter import Typesetter


def render_pole_fixture(typesetter: Typesetter, rng: random.Random) -> Template:
    """What else hangs under signs: a traffic light, a bollard or a board with a sign on it."""
    style = rng.random()
    fixture = Template(
        "other", rng.uniform(1.4, 1.9) if style < 0.25 else rng.uniform(1.8, 3.2), typesetter, rng
    )
    if style < 0.25:
        fixture.fill_board(WHITE, fixture.ink)
        fixture.fill_disc(fixture.add_ring(0.36, 0.3) / 2, rng.choice((BLUE, WHITE)), y=0.3)
        fixture.add_line(corpus.sample_plate_line(rng), 0.5, 0.75, 0.8, 0.08)
    elif style < 0.5:
        fixture.fill_board(rng.choice((BLACK, GREEN, YELLOW)), rng.choice((WHITE, None)))
        for y, colour in (0.2, RED), (0.5, ORANGE), (0.8, (80, 255, 200)):
            fixture.fill_disc(0.33, colour if rng.random() < 0.4 else (45, 40, 40), y=y)
    else:
        fixture.fill_board(rng.choice((ORANGE, YELLOW, YELLOW, WHITE)), None)
        count, colour, slope = (
            rng.choice((0, 3, 4, 5)),
            rng.choice((BLACK, BLACK, RED, BLUE)),
            rng.choice((0, 0.2, -0.2)),
        )
        for top in (n / count for n in range(count)):
            bottom = top + 0.5 / count
            fixture.fill_polygon(
                [(0, top), (1, top + slope), (1, bottom + slope), (0, bottom)], colour
            )
    return fixture


def render_plate(typesetter: Typesetter, rng: random.Random) -> Template:
    """A supplementary plate: a distance, up to four lines, a pictogram, or a mixture."""
    style, uniform = rng.random(), rng.uniform
    line_count = (
        1 if style < 0.35 else 0 if style < 0.55 else rng.choice((1, 1, 1, 2, 2, 2, 3, 3, 4))
    )
    has_pictogram = not line_count or (style > 0.85 and line_count < 4)
    row_count = line_count + 1.6 * has_pictogram
    is_upright = not line_count and rng.random() < 0.2
    aspect = (
        uniform(1.2, 2.4) if is_upright else uniform(0.12, 0.42) + row_count * uniform(0.1, 0.19)
    )
    plate = Template("plate", aspect, typesetter, rng)
    colour = rng.choices((WHITE, YELLOW, BLUE, RED), (76, 11, 9, 4))[0]
    if colour in (BLUE, RED):
        plate.ink = plate.jitter(WHITE)
    elif rng.random() < 0.08:
        plate.ink = plate.jitter(rng.choice((RED, BLUE)))
    plate.fill_board(colour, rng.choice((plate.ink,) * 6 + (None, None, GRAY, RED)))
    pitch = uniform(0.72, 0.9) / row_count
    top, x, width = 0.5 - pitch * row_count / 2, 0.5, uniform(0.72, 0.92)
    if is_upright or (not line_count and rng.random() < 0.25):
        plate.add_arrow(
            0.5, 0.5, uniform(0.35, 0.7), uniform(0.4, 0.8), "↑↓↕" if is_upright else "←→↔↕↑"
        )
    elif has_pictogram and line_count and rng.random() < 0.3:
        plate.add_pictogram(0.22, 0.5, 0.32, 0.7)
        top, x, width, pitch = 0.1, 0.68, 0.52, 0.8 / line_count
    elif has_pictogram:
        is_first = rng.random() < 0.6
        y = top + 0.8 * pitch if is_first else 1 - top - 0.8 * pitch
        for centre in (centres := rng.choice(((0.5,), (0.5,), (0.28, 0.72)))):
            plate.add_pictogram(centre, y, 0.8 / len(centres), pitch * uniform(1.2, 1.55))
        top += 1.6 * pitch * is_first
    height = pitch * (uniform(0.42, 0.75) if row_count == 1 else uniform(0.52, 0.72))
    for row in range(line_count):
        line = corpus.sample_plate_line(rng)
        if style < 0.35:
            line = corpus.sample_value(rng, "distance")
            if style < 0.13:
                before, after = rng.choice(
                    (("↑", "↑"),) * 5 + (("←", "→"), ("←", ""), ("", "→"), ("↕", ""), ("↓", ""))
                )
                space = rng.choice(("", " "))
                line = [Span(before + space), *line, Span(space + after)]
        plate.add_line(line, x, top + (row + 0.5) * pitch, width, height)
    return plate


def render_other_sign(typesetter: Typesetter, rng: random.Random) -> Template:
    """A sign or board that has no value and is no plate."""
    style, uniform = rng.random(), rng.uniform
    aspect = (
        1
        if style < 0.42
        else 0.88
        if style < 0.62
        else uniform(1, 1.5)
        if style < 0.8
        else uniform(0.2, 0.55)
    )
    sign = Template("other", aspect, typesetter, rng)
    if style < 0.15:
        sign.add_ring()
        if rng.random() < 0.85:
            sign.add_pictogram(0.5, 0.5, 0.58, 0.5)
    elif style < 0.22:  # no parking
        sign.fill_disc(sign.add_ring() / 2, sign.jitter(BLUE))
        for x in rng.choice(((0.2,), (0.2, 0.8))):
            sign.draw.line([SIZE * value for value in (x, 0.2, 1 - x, 0.8)], sign.jitter(RED), 12)
    elif style < 0.26:  # no entry
        sign.fill_disc(0.5, sign.jitter(RED))
        sign.fill_rectangle(0.12, 0.41, 0.88, 0.59, WHITE)
    elif style < 0.29:
        sign.draw.regular_polygon(
            (SIZE / 2, SIZE / 2, 0.54 * SIZE), 8, 0, sign.jitter(RED), WHITE, 3
        )
        sign.ink = WHITE
        sign.add_line([Span("STOP")], 0.5, 0.5, 0.8, 0.33)
    elif style < 0.37:
        sign.fill_disc(0.5, sign.jitter(BLUE))
        sign.ink = WHITE
        sign.add_arrow(0.5, 0.5, uniform(0.4, 0.7), uniform(0.4, 0.7), "↑←→")
    elif style < 0.42:
        sign.add_diamond()
        sign.add_pictogram(0.5, 0.5, 0.45, 0.45)
    elif style < 0.62:
        sign.add_triangle(inverted=style < 0.48)
        if style >= 0.48:
            sign.add_pictogram(0.5, 0.66, 0.36, 0.36)
    elif style < 0.75:  # an information sign
        sign.fill_board(BLUE, WHITE)
        sign.ink = WHITE
        if style < 0.66:
            sign.fill_polygon([(0.5, 0.1), (0.9, 0.85), (0.1, 0.85)], WHITE)
        elif style < 0.69:
            sign.add_line([Span("P")], 0.5, 0.5, 0.6, 0.6)
        if not sign.lines:
            sign.add_pictogram(0.5, 0.58, 0.45, 0.45, BLACK if style < 0.66 else WHITE)
    elif style < 0.8 or style > 0.96:  # a blank board, the back of a sign, or a hazard marker
        sign.fill_board(rng.choice((GRAY, GRAY, WHITE, YELLOW, ORANGE, BLACK)), None)
        if rng.random() < 0.5:
            colour, step = rng.choice((RED, RED, BLUE, BLACK)), uniform(0.25, 0.5)
            for y in (n * step - 0.5 for n in range(7)):
                sign.fill_polygon(
                    [(0, y), (1, y + 0.4), (1, y + 0.4 + step / 2), (0, y + step / 2)], colour
                )
    else:  # a direction or street name board
        colour = rng.choice((BLUE, GREEN, GREEN, BROWN, BLACK, YELLOW, WHITE))
        sign.ink = sign.ink if colour in (YELLOW, WHITE) else WHITE
        if colour in (BLUE, YELLOW, WHITE):
            sign.fill_polygon([(0, 0), (0.8, 0), (1, 0.5), (0.8, 1), (0, 1)], sign.jitter(colour))
        else:
            sign.fill_board(colour, sign.ink)
        sign.add_line(corpus.sample_words(rng), 0.45, 0.5, 0.75, uniform(0.3, 0.5))
    return sign
