"""Pictograms that are on none of the 43 signs, centred and about 100 across."""

import numpy as np

from tsr_jax.drawing import pictograms
from tsr_jax.drawing.pen import Pen

MOTORCYCLE = (
    "ring 17 7 -33,24 33,24; line 6 -33,24 -18,-14; fill -22,-4 40,0 14,26 -8,26;"
    "dot 8 -2,-40; limb 14 3,-26 13,-4; limb 7 2,-24 -18,-13"
)
BUS = (
    "fill -50,-22 50,-22 50,16 -50,16; dot 9 -30,18 28,18; -line 13 -45,-9 -26,-9;"
    "-line 13 -22,-9 -3,-9; -line 13 1,-9 20,-9; -line 13 24,-9 45,-9"
)
TRAM = (
    "fill -50,24 -46,-12 46,-12 50,24; dot 7 -22,27 22,27; line 3 0,-12 -12,-25 0,-38 12,-25 0,-12;"
    "-line 13 -40,1 -17,1; -line 13 -11,1 11,1; -line 13 17,1 40,1"
)
TRAIN = (
    "fill -30,28 -30,-28 ~-30,-42 0,-42 ~30,-42 30,-28 30,28; -fill -22,-28 22,-28 22,-4 -22,-4;"
    "-dot 5 -17,14 17,14; line 6 -16,28 -32,48; line 6 16,28 32,48"
)
LOCOMOTIVE = (
    "fill -44,22 -44,-8 -36,-8 -38,-28 -24,-28 -26,-8 18,-8 18,-30 48,-30 48,22;"
    "dot 12 -28,28 0,28 30,28; -fill 26,-22 40,-22 40,-8 26,-8; limb 10 -28,-39 0,-46"
)
TRACTOR = (
    "ring 24 12 24,18; ring 14 8 -35,28; fill -46,-4 16,-8 10,20 -46,16; line 5 -30,-4 -30,-28;"
    "dot 7 18,-40; limb 11 20,-27 22,-10"
)
FENCE = "line 6 -50,-4 50,-4; line 6 -50,22 50,22;" + ";".join(
    f"line 9 {x},-24 {x},40" for x in range(-40, 41, 20)
)
COW = (
    "fill -28,-22 44,-22 46,12 -26,14; limb 17 -28,-14 -43,-8; line 4 -36,-20 -40,-32;"
    "line 8 -22,10 -24,40; line 7 -12,10 -10,40; line 8 40,10 43,40; line 7 30,10 28,40"
)
HORSE_RIDER = (
    "limb 22 -18,4 26,4; limb 11 -22,0 -34,-20 -46,-10; limb 6 -20,12 -24,48; limb 6 28,12 34,48;"
    "limb 5 36,0 46,20; dot 7 2,-42; limb 12 3,-28 4,-6"
)
FROG = "limb 34 -14,-8 16,10; dot 8 -24,-24; limb 8 -18,4 -26,32 -38,34; limb 11 24,12 42,22 12,34"
AEROPLANE = (
    "limb 11 -44,0 42,0; fill -14,0 18,-46 27,-46 10,0 27,46 18,46; fill 32,0 48,-19 44,0 48,19"
)
HORN = "fill -48,-5 10,-5 48,-24 48,24 10,5 -48,5; ring 17 5 -12,16"
TWO_WAY = (
    "line 11 -20,-42 -20,20; fill -38,14 -2,14 -20,46;"
    "line 11 20,46 20,-16; fill 2,-10 38,-10 20,-44"
)
MOTORWAY = (
    "fill -42,48 -12,-48 -4,-48 -6,48; fill 42,48 12,-48 4,-48 6,48; -line 20 -48,0 48,0;"
    "line 8 -48,0 48,0"
)
DEAD_END = "line 22 0,48 0,-24; line 20 -34,-34 34,-34"
TUNNEL = "fill -44,40 -44,-34 44,-34 44,40; -fill -27,41 -27,4 ~-27,-22 0,-22 ~27,-22 27,4 27,41"
ARROW = "line 20 0,48 0,-10; fill 0,-50 32,-6 -32,-6"
BENT_ARROW = "line 15 -22,48 -22,2 ~-22,-20 0,-20 20,-20; fill 16,-44 48,-20 16,4"
U_TURN = "line 14 26,46 26,-14 ~26,-42 0,-42 ~-26,-42 -26,-14 -26,16; fill -46,12 -6,12 -26,46"
CHEVRON = "fill -30,-45 0,-45 35,0 0,45 -30,45 5,0"

UNRELATED = (
    BUS, TRAM, TRAIN, LOCOMOTIVE, TRACTOR, FENCE, COW, FROG, AEROPLANE, HORN, TWO_WAY, TUNNEL,
)  # fmt: skip
ROAD_USERS = (
    *pictograms.WALKER, *pictograms.CAR_REAR, pictograms.BICYCLE, pictograms.BICYCLE, MOTORCYCLE,
    BUS, TRACTOR, HORSE_RIDER,
)  # fmt: skip
ANY = (
    *UNRELATED, *ROAD_USERS, *pictograms.LORRY, pictograms.DEER, MOTORWAY, DEAD_END, ARROW,
    BENT_ARROW, U_TURN, CHEVRON,
)  # fmt: skip

# These are placed as on a triangle, like those in `pictograms`.
HAZARDS = (
    "line 5 -12,3 12,28; line 5 12,3 -12,28",  # Crossroads
    "line 5 -12,3 12,28; line 5 12,3 -12,28",
    "line 6 0,29 0,8; line 6 -13,8 13,8",  # T junction
    "line 6 0,29 0,16 -10,3; line 6 0,16 10,3",  # Fork
    f"{pictograms.NARROWING_EDGE}; line 4 -10,29 -10,18 -4.5,9 -4.5,-3",  # Narrows on both sides
    "line 4 12,29 12,20 4,9 4,-3; line 4 -12,29 -12,20 -4,9 -4,-3",
    "fill 4,29 8,14 3,-6 22,29; dot 2.6 -3,6 -8,16 0,18; dot 3.6 -12,25 -3,26",  # Falling rocks
    "line 2 -11,29 -11,2; fill -10,2 15,11 15,15 -10,12; -line 2 -2,3 -2,15; -line 2 6,6 6,16",
    "fill -24,29 -24,21 -2,21 -2,29; line 2 0,27 ~4,23 8,27 ~12,31 16,27 22,26; limb 8 -3,8 10,16",
    "fill -24,29 -22,20 -8,20 -8,29; fill 24,29 22,20 8,20 8,29; line 4 -9,21 6,6",  # Lift bridge
    "fill 3,-6 -7,13 0,12 -4,29 9,7 2,8 8,-6",  # Lightning
)
SLOPE = "fill -23,29 23,29 -17,13"


def draw_random_pictogram(pen: Pen, rng: np.random.Generator) -> None:
    """A made-up pictogram, which stands for all the real ones that the catalogue lacks."""
    halves = (1, -1) if rng.random() < 0.4 else (1,)
    for index in range(rng.integers(4, 8)):
        points = [complex(*point) for point in rng.uniform(-42, 42, (4, 2))]
        kind, size = rng.random(), rng.uniform(6, 17)
        inked = pen.set_ink(pen.background) if index > 2 and rng.random() < 0.3 else pen
        for x_scale in halves:
            half = inked.transform(x_scale=x_scale)
            if kind < 0.35:
                half.draw_polygon(points)
            elif kind < 0.75:
                half.draw_stroke(points[:3], 0.8 * size, round_ends=True)
            else:
                half.draw_disc(1.3 * size, 0.7 * points[0], rim=5 * (kind < 0.85))
