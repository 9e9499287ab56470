"""Templates of signs that state a value."""

import math
import random

from tsr_jax.drawing.text import corpus
from tsr_jax.drawing.text.corpus import Span
from tsr_jax.drawing.text.template import (
    BLACK,
    BLUE,
    GRAY,
    RED,
    SIZE,
    WHITE,
    YELLOW,
    Template,
)
from tsr_jax.drawing.text.typesetter import Typesetter

RARE_FRACTION = 0.1


def render_speed_sign(typesetter: Typesetter, rng: random.Random) -> Template:
    """A disc, a zone board or a North American rectangle."""
    style, number, uniform = rng.random(), corpus.sample_value(rng, "speed"), rng.uniform
    unit = [Span(rng.choice(("km/h", "km/h", "Km/h", "km", "mph", "MPH")))]
    sign = Template("speed", 1 if style < 0.6 else uniform(1, 1.4), typesetter, rng)
    if style < 0.6:
        diameter = sign.add_ring(colour=RED if style < 0.5 else GRAY)
        if style < 0.14:  # a minimum or advisory speed, or an LED display
            sign.ink = sign.jitter(WHITE)
            if style < 0.04:
                sign.fill_board(BLUE, WHITE)
            else:
                sign.fill_disc(*((0.48, sign.jitter(BLUE)) if style < 0.1 else (0.41, BLACK)))
        if rng.random() < 0.25:
            sign.add_line(number, 0.5, uniform(0.4, 0.45), 0.8 * diameter, uniform(0.3, 0.38))
            sign.add_line(unit, 0.5, uniform(0.7, 0.73), 0.45, uniform(0.1, 0.15))
        else:
            sign.add_line(number, 0.5, 0.5, 0.86 * diameter, uniform(0.33, 0.5))
    elif style < 0.87:
        sign.fill_board(
            rng.choice((WHITE, WHITE, WHITE, YELLOW)), rng.choice((sign.ink, RED, None))
        )
        y, title_y = rng.choice(((0.4, 0.87), (0.62, 0.14)))
        diameter = sign.add_ring(
            uniform(0.28, 0.35) * min(1.25, sign.height / SIZE), y, RED if style < 0.8 else GRAY
        )
        title = rng.choice(("ZONE", "ZONE", "Zone", "ZONA", "zona", "AREA", "STREFA", "CONA"))
        sign.add_line(
            number, 0.5, y, 0.85 * diameter, diameter * uniform(0.45, 0.6) * SIZE / sign.height
        )
        sign.add_line([Span(title)], 0.5, title_y, 0.75, uniform(0.09, 0.15))
    else:
        sign.fill_board(rng.choice((WHITE, WHITE, YELLOW)), sign.ink)
        rows = rng.choice((
            (([Span("SPEED")], 0.17, 0.14), ([Span("LIMIT")], 0.37, 0.14), (number, 0.71, 0.35)),
            (([Span("MAXIMUM")], 0.2, 0.14), (number, 0.6, 0.4)),
            ((number, 0.36, 0.42), (unit, 0.77, 0.17)),
        ))  # fmt: skip
        for line, y, height in rows:
            sign.add_line(line, 0.5, y, 0.8, height * uniform(0.85, 1.05))
    if 0.5 <= style < 0.6 or 0.8 <= style < 0.87:  # the stripes of an end sign
        for offset in rng.choice(((0,), (-6, 0, 6), (-10, -5, 0, 5, 10))):
            ends = (
                0.18 * SIZE + offset,
                0.82 * sign.height + offset,
                0.82 * SIZE + offset,
                0.18 * sign.height + offset,
            )
            sign.draw.line(ends, sign.ink, rng.randint(1, 3) if offset else 3)
    return sign


def render_limit_sign(typesetter: Typesetter, rng: random.Random, quantity: str) -> Template:
    """A sign that states a height, width, length, weight, axle load, distance or gradient."""
    line, uniform, style = corpus.sample_value(rng, quantity), rng.uniform, rng.random()
    is_triangle = (quantity == "gradient" and style > 0.2) or style > 0.94
    sign = Template(quantity, 0.88 if is_triangle else 1, typesetter, rng)
    y, radius = 0.5, 0.33  # of the field that holds the text
    if is_triangle:
        sign.add_triangle()
        y, radius = 0.65, 0.23
    elif style < 0.07 or quantity == "gradient":
        sign.add_diamond()
    elif style < 0.12:
        sign.fill_board(rng.choice((WHITE, YELLOW)), sign.ink)
        radius = 0.42
    else:
        radius = sign.add_ring() / 2
    base, tip = radius * uniform(0.2, 0.5), radius * uniform(0.5, 0.68)
    if quantity == "gradient":
        angle, high = rng.choice((-1, 1)) * uniform(0.25, 0.55), y + 0.8 * radius
        peak = (0.5 - math.copysign(radius, angle), high - 2 * radius * abs(math.tan(angle)))
        sign.fill_polygon([(0.5 - 1.2 * radius, high), (0.5 + 1.2 * radius, high), peak], sign.ink)
        if rng.random() < 0.2:
            sign.ink = sign.jitter(WHITE)
            sign.add_line(line, (peak[0] + 0.5) / 2, high - 0.07, 0.25, 0.1)
        else:
            sign.add_line(
                line,
                0.5 + angle / 12,
                (peak[1] + high) / 2 - 0.11,
                0.34,
                uniform(0.11, 0.16),
                angle,
            )
    elif quantity in ("height", "width"):
        for side in -1, 1:
            edge = radius * uniform(0.88, 0.98)
            points = [
                (-base, side * edge),
                (0, side * radius),
                (base, side * edge),
                (0, side * tip),
            ]
            if quantity == "width":
                points = [(b if a or abs(b) == radius else b * 1.15, a) for a, b in points]
            sign.fill_polygon([(0.5 + a, y + b) for a, b in points], sign.ink)
        width = 2.15 * tip if quantity == "width" else radius * uniform(1.5, 1.9)
        if rng.random() < 0.1:
            for offset, text in (-0.3, line), (0.3, corpus.sample_value(rng, quantity)):
                sign.add_line(text, 0.5, y + offset * radius, 0.85 * width, 0.42 * radius)
        else:
            sign.add_line(line, 0.5, y, width, radius * uniform(0.55, 0.95))
    elif quantity == "weight" and rng.random() < 0.8:
        sign.add_line(line, 0.5, y, radius * uniform(1.45, 1.85), radius * uniform(0.7, 1.2))
    else:
        side = 1 if quantity in ("axle_load", "distance") else rng.choice((-1, -1, 1))
        text_y, symbol_y = y - side * radius * uniform(0.28, 0.42), y + side * radius * 0.45
        sign.add_line(
            line,
            0.5,
            text_y,
            radius * (1 if quantity == "length" else 1.35),
            radius * uniform(0.4, 0.8),
        )
        if quantity == "axle_load":
            sign.fill_rectangle(
                0.5 - 0.65 * radius,
                symbol_y - 0.015,
                0.5 + 0.65 * radius,
                symbol_y + 0.015,
                sign.ink,
            )
            sign.fill_disc(radius * uniform(0.08, 0.16), sign.ink, y=symbol_y)
            for x in 0.5 - 0.52 * radius, 0.5 + 0.52 * radius:
                sign.fill_rectangle(
                    x - 0.03, symbol_y - 0.25 * radius, x + 0.03, symbol_y + 0.25 * radius, sign.ink
                )
        elif quantity == "distance":
            sign.add_pictogram(0.5 - 0.45 * radius, symbol_y - 0.04, 0.7 * radius, 0.6 * radius)
            sign.add_pictogram(
                0.5 + 0.45 * radius,
                symbol_y - 0.04,
                0.7 * radius,
                0.6 * radius,
                rng.choice((RED, BLACK)),
            )
        else:
            sign.add_pictogram(0.5, symbol_y - side * 0.04, 1.4 * radius, 0.75 * radius)
        if quantity == "length":
            sign.add_arrow(0.5 - 0.68 * radius, text_y, 0.3 * radius, 0.22 * radius, "←")
            sign.add_arrow(0.5 + 0.68 * radius, text_y, 0.3 * radius, 0.22 * radius, "→")
    return sign


def render_rare_limit_sign(typesetter: Typesetter, rng: random.Random) -> Template:
    """A limit in Italy's notation, or a weight on the silhouette of a truck."""
    quantity, uniform = rng.choice(("height", "height", "width", "weight", "weight")), rng.uniform
    sign = Template(quantity, 1, typesetter, rng)
    sign.add_ring()
    if quantity == "weight" and rng.random() < 0.5:
        sign.fill_rectangle(0.38, uniform(0.32, 0.37), 0.8, 0.57, sign.ink)
        sign.fill_rectangle(0.21, 0.44, 0.35, 0.6, sign.ink)
        for x in 0.3, 0.68:
            sign.fill_disc(0.05, sign.ink, x, 0.62)
        sign.ink = sign.jitter(WHITE)
        sign.add_line(corpus.sample_value(rng, quantity), 0.59, 0.465, 0.36, uniform(0.13, 0.18))
        return sign
    for side in (-1, 1) * (quantity != "weight"):
        points = [(0.42, 0.5 + 0.37 * side), (0.58, 0.5 + 0.37 * side), (0.5, 0.5 + 0.26 * side)]
        sign.fill_polygon(
            [point if quantity == "height" else point[::-1] for point in points], sign.ink
        )
    whole, decimals = (
        str(rng.randrange(1, 10)),
        f"{rng.choice((0, 50, 5 * rng.randrange(20), 10 * rng.randrange(10))):02}",
    )
    line = corpus.format_stacked_value(rng, whole, decimals, "t" if quantity == "weight" else "m")
    sign.add_line(line, 0.5, 0.5, 0.48 if quantity == "width" else 0.62, uniform(0.34, 0.46))
    return sign


def render_value_sign(typesetter: Typesetter, rng: random.Random) -> Template:
    """Any sign with a value, at about the frequencies that training needs."""
    quantities = (
        "speed",
        "height",
        "width",
        "weight",
        "axle_load",
        "length",
        "distance",
        "gradient",
    )
    quantity = rng.choices(quantities, (26, 22, 12, 19, 6, 5, 3, 7))[0]
    if rng.random() < RARE_FRACTION:
        return render_rare_limit_sign(typesetter, rng)
    if quantity == "speed":
        return render_speed_sign(typesetter, rng)
    return render_limit_sign(typesetter, rng, quantity)
