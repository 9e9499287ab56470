"""Photographs rendered templates in front of backgrounds, and cuts out training examples."""

import io
import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tsr_jax.core import text_geometry as geometry
from tsr_jax.drawing.text.plates import render_other_sign, render_plate, render_pole_fixture
from tsr_jax.drawing.text.template import RED, YELLOW, Template
from tsr_jax.drawing.text.typesetter import Typesetter
from tsr_jax.drawing.text.value_signs import render_value_sign

MAX_SEGMENTS = 4
FIXTURE_FRACTION = 0.07
PADDING = 3  # pixels around each stored example, for random shifts
LINE_PADDING, MAX_LINE_WIDTH = 1, 160


class SegmentExample(NamedTuple):
    image: np.ndarray  # uint8 RGB, with PADDING
    segments: np.ndarray  # [MAX_SEGMENTS, 5]; absent ones have height 0
    box: np.ndarray  # of the sign or plate
    layout: int


class Renderer:
    """Each `render_*` method draws from `rng` alone."""

    def __init__(
        self, typesetter: Typesetter, backgrounds: Sequence[Image.Image], seed: int
    ) -> None:
        self.typesetter, self.backgrounds, self.rng = typesetter, backgrounds, random.Random(seed)
        self._noise = np.random.default_rng(seed).standard_normal((1024, 1024, 1), np.float32)
        self._recent: dict[str, list[Template]] = {}

    def render_lines(self) -> list[tuple[np.ndarray, str]]:
        """Two `crop_line` results for each line of a template, with their transcriptions."""
        rng, examples = self.rng, []
        render = render_plate if rng.random() < 0.62 else render_value_sign
        if not (template := render(self.typesetter, rng)).lines:
            return []
        pixels, segments, _ = self._photograph_template(template, min_cap_height=5.5)
        for (text, *_), segment in 2 * list(zip(template.lines, segments, strict=True)):
            height = segment[3]
            error = np.array([rng.gauss(0, sigma) for sigma in (0.2, 0.2, 0.06, 0.1, 0.12)])
            error[:2] = np.clip(error[:2] * (-1, 1) * rng.choice((1, 1, 3)), -0.45, 1.5) * (-1, 1)
            inexact = segment + error * height
            if inexact[1] - inexact[0] < 0.2 * height:
                continue
            width = geometry.compute_line_width(inexact) * rng.uniform(0.8, 1.25)
            width = min(max(width, 5.5 * len(text) + 12), MAX_LINE_WIDTH)
            if text and height > 3.5 and width > 5 * len(text):
                examples.append(
                    (geometry.crop_line(pixels, inexact, round(width), LINE_PADDING), text)
                )
        return examples

    def render_face(self) -> SegmentExample:
        """A sign, a plate or a piece of background, with its text lines as segments."""
        rng, style = self.rng, self.rng.random()
        if style < 0.1:
            width = rng.randrange(24, 120)
            size = width, max(10, round(width * rng.uniform(0.25, 1.1)))
            pixels = self._degrade(self._sample_background(size))
            region = np.array([0.0, 0, *size])
            return _cut_example(pixels, region, geometry.FACE_SIZE, np.zeros((0, 5)), region, 0)
        render = (
            render_other_sign
            if style < 0.2
            else render_plate
            if style < 0.56
            else render_value_sign
        )
        if render is render_other_sign and rng.random() < 3 * FIXTURE_FRACTION:
            render = render_pole_fixture
        template = render(self.typesetter, rng)
        pixels, segments, box = self._photograph_template(template, min_cap_height=4.5)
        error = rng.choice((0.03, 0.08)) if template.layout == "plate" else rng.choice((0.02, 0.05))
        region = geometry.compute_face_region(self._perturb_box(box, error))
        if template.layout != "plate" and rng.random() < 0.3:  # an image cropped to the sign
            left, top, right, bottom = self._perturb_box(box, 0.025).clip(0).round().astype(int)
            pixels = pixels[top:bottom, left:right]
            segments, box = segments - (left, left, top, 0, 0), box - (left, top, left, top)
            region -= (left, top, left, top)
        layout = geometry.LAYOUTS.index(template.layout)
        return _cut_example(pixels, region, geometry.FACE_SIZE, segments, box, layout)

    def render_strip(self) -> SegmentExample:
        """A pole with a sign, with the plates that belong to that sign as segments."""
        rng = self.rng
        side = math.exp(rng.uniform(math.log(20), math.log(56)))
        scene = self._sample_background((round(2.6 * side), round(4.4 * side)))
        matrix, light = self._sample_pose(), self._sample_light()
        origin = np.array([1.3 * side, 1.4 * side])  # the bottom of the sign
        if rng.random() < 0.85:
            x = origin[0] + side * (
                rng.gauss(0, 0.03) if rng.random() < 0.85 else rng.uniform(-0.6, 0.6)
            )
            ends = (
                x - matrix[0, 1] * side,
                origin[1] - side,
                x + 4 * matrix[0, 1] * side,
                origin[1] + 4 * side,
            )
            colour = rng.choice(((rng.randrange(40, 210),) * 3,) * 6 + (YELLOW, RED))
            ImageDraw.Draw(scene).line(ends, colour, max(1, round(side * rng.uniform(0.05, 0.2))))
        sign = self._reuse_template(rng.choice(("other", "other", "value")), min_aspect=0.8)
        centre = origin - matrix[:, 1] * side * sign.height / sign.width / 2
        box = _paste_template(scene, sign, matrix * side / sign.width, centre, light)[1]
        kinds = ["plate"] * rng.choices((0, 1, 2, 3), (42, 42, 13, 3))[0]
        if rng.random() < FIXTURE_FRACTION:
            kinds = [*kinds[: rng.random() < 0.2], "fixture"]
        elif rng.random() < 0.35:
            kinds += [rng.choice(("other", "other", "value")), *["plate"] * (rng.random() < 0.4)]
        plates, y, is_own = [], 0.0, True
        for kind in kinds:
            template = self._reuse_template(kind)
            aspect, is_own = template.height / template.width, is_own and kind == "plate"
            width = side * min(1.9, rng.lognormvariate(-0.04, 0.2))
            if kind == "fixture" or (kind == "plate" and aspect > 1.15):
                width = side * (
                    rng.uniform(0.35, 0.8) if kind == "fixture" else rng.uniform(0.16, 0.45)
                )
            y += side * rng.choice(
                (rng.uniform(-0.02, 0.06), rng.uniform(0, 0.15), rng.uniform(0, 0.35))
            )
            centre = origin + matrix @ (
                side * rng.gauss(0, rng.choice((0.02, 0.02, 0.1))),
                y + width * aspect / 2,
            )
            pose = matrix + rng.gauss(0, 0.02) * np.array([[0, -1], [1, 0]])
            light = light * rng.uniform(0.85, 1.1)
            outline = _paste_template(
                scene, template, pose * width / template.width, centre, light
            )[2]
            y += width * aspect
            if is_own:
                plates.append(outline)
        region = geometry.compute_strip_region(self._perturb_box(box, 0.04))
        segments = np.reshape([plate for plate in plates if plate[2] < region[3]], (-1, 5))
        return _cut_example(self._degrade(scene), region, geometry.STRIP_SIZE, segments, box, 0)

    def _reuse_template(self, kind: str, min_aspect: float = 0) -> Template:
        """At the resolution of a strip, a template can serve many examples."""
        render = {
            "plate": render_plate,
            "other": render_other_sign,
            "value": render_value_sign,
            "fixture": render_pole_fixture,
        }[kind]
        recent = self._recent.setdefault(kind, [])
        while True:
            if len(recent) < 20 or self.rng.random() < 0.2:
                recent[:] = [*recent[-300:], render(self.typesetter, self.rng)]
            template = self.rng.choice(recent)
            if template.height >= min_aspect * template.width:
                return template

    def _photograph_template(
        self, template: Template, min_cap_height: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the pixels, the segments of the text lines, and the template's box."""
        rng = self.rng
        cap_height = min(40, max((line[4] for line in template.lines), default=30))
        scale = min(1, math.exp(rng.uniform(math.log(min_cap_height), math.log(22))) / cap_height)
        scale = max(scale, rng.uniform(22, 30) / template.width)
        matrix = self._sample_pose() * scale
        extent = np.abs(matrix) @ (template.width, template.height)
        scene = self._sample_background((round(extent[0] * 1.4) + 4, round(extent[1] * 1.4) + 4))
        centre, light = np.array(scene.size) / 2, self._sample_light()
        if template.layout == "plate" and rng.random() < 0.6:  # its neighbours on the pole
            for side in rng.choice(((-1,), (-1,), (-1, 1))):
                neighbour = self._reuse_template(rng.choice(("plate", "other")))
                offset = side * ((template.height + neighbour.height) / 2 + rng.uniform(0, 12))
                _paste_template(scene, neighbour, matrix, centre + matrix[:, 1] * offset, light)
        segments, box, _ = _paste_template(scene, template, matrix, centre, light)
        if rng.random() < 0.15:  # a thin occluder: a wire, a twig or a scratch
            ends = [rng.uniform(0, side) for side in scene.size * 2]
            ImageDraw.Draw(scene).line(ends, (rng.randrange(256),) * 3, 1)
        return self._degrade(scene), segments, box

    def _sample_pose(self) -> np.ndarray:
        """The affine part [2, 2] of a view from the road."""
        rng = self.rng
        roll, shear = (
            rng.gauss(0, rng.choice((0.025, 0.07))),
            rng.gauss(0, rng.choice((0.03, 0.03, 0.15))),
        )
        return np.array([[rng.choice((1, rng.uniform(0.55, 1.1))), -roll], [roll + shear, 1]])

    def _sample_light(self) -> np.ndarray:
        """RGB gains."""
        rng = self.rng
        cast = rng.gauss(0, 0.07)
        return rng.choice((rng.uniform(0.25, 1), rng.uniform(0.6, 1.25))) * np.array(
            [1 - cast, 1, 1 + cast]
        )

    def _sample_background(self, size: tuple[int, int]) -> Image.Image:
        rng = self.rng
        image = rng.choice(self.backgrounds)
        zoom = min(rng.uniform(0.6, 2), image.width / size[0], image.height / size[1]) * 0.99
        width, height = size[0] * zoom, size[1] * zoom
        left, top = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
        return image.resize(
            size, Image.Resampling.BILINEAR, (left, top, left + width, top + height)
        )

    def _perturb_box(self, box: np.ndarray, sigma: float) -> np.ndarray:
        error = np.clip([self.rng.gauss(0, sigma) for _ in range(4)], -0.2, 0.2)
        return box + error * np.tile(box[2:] - box[:2], 2)

    def _degrade(self, scene: Image.Image) -> np.ndarray:
        """Applies a shadow, blur, sharpening, haze, noise and JPEG compression."""
        rng = self.rng
        if rng.random() < 0.25:
            points = [
                (rng.uniform(-0.3, 1.3) * scene.width, rng.uniform(-0.3, 1.3) * scene.height)
                for _ in range(4)
            ]
            ImageDraw.Draw(scene, "RGBA").polygon(
                points, (*(rng.choice((0, 0, 0, 255)),) * 3, rng.randrange(30, 130))
            )
        radius = rng.choice((rng.uniform(0.2, 0.6), rng.uniform(0.3, 1)))
        scene = scene.filter(
            ImageFilter.GaussianBlur((radius * rng.choice((1, 1, 1, 1.7)), radius))
        )
        if rng.random() < 0.25:
            scene = scene.filter(ImageFilter.UnsharpMask(1.5, rng.randrange(50, 200), 0))
        x, y, haze = rng.randrange(400), rng.randrange(300), rng.choice((0, 0, rng.uniform(0, 0.5)))
        noise = self._noise[y : y + scene.height, x : x + scene.width] * rng.choice(
            (0.5, 2, rng.uniform(0, 7))
        )
        pixels = (
            (np.asarray(scene) * np.float32(1 - haze) + (noise + 170 * haze))
            .clip(0, 255)
            .astype(np.uint8)
        )
        if rng.random() < 0.3:
            return pixels
        Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG", quality=rng.randrange(35, 95))
        return np.asarray(Image.open(encoded, formats=["JPEG"]))


def _paste_template(
    scene: Image.Image,
    template: Template,
    matrix: np.ndarray,
    centre: np.ndarray,
    light: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the segments of the template's lines, its box, and its outline as a segment."""
    size = np.array([template.width, template.height])
    reduced_size = np.maximum(
        (size * np.minimum(1.2 * matrix.diagonal(), 1)).round().astype(int), 2
    )
    image = template.image.resize(tuple(reduced_size.tolist()), Image.Resampling.BILINEAR)
    inverse = np.linalg.inv(matrix * size / reduced_size)
    affine = np.column_stack([inverse, reduced_size / 2 - inverse @ centre]).ravel().tolist()
    image = image.transform(scene.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    alpha = image.getchannel("A")
    gains = np.eye(3, 4) * light[:, None]
    scene.paste(image.convert("RGB").convert("RGB", tuple(gains.ravel().tolist())), mask=alpha)
    flat = np.array([*(line[1:] for line in template.lines), (0, size[0], size[1] / 2, size[1], 0)])
    left, right, y, height, rise = flat.T
    start, end = (
        matrix @ (np.stack(point) - size[:, None] / 2) + centre[:, None]
        for point in ((left, y - rise / 2), (right, y + rise / 2))
    )
    segments = np.column_stack(
        [start[0], end[0], (start[1] + end[1]) / 2, height * matrix[1, 1], end[1] - start[1]]
    )
    box = np.array(alpha.getbbox() or (0, 0, 1, 1), float) + np.array([0.5, 0.5, -0.5, -0.5])
    return segments[:-1], box, segments[-1]


def _cut_example(
    pixels: np.ndarray,
    region: np.ndarray,
    size: tuple[int, int],
    segments: np.ndarray,
    box: np.ndarray,
    layout: int,
) -> SegmentExample:
    scale = np.tile((region[2:] - region[:2]) / size, 2)
    region = region + PADDING * scale * (-1, -1, 1, 1)
    size = (size[0] + 2 * PADDING, size[1] + 2 * PADDING)
    padded = np.zeros((MAX_SEGMENTS, 5), np.float32)
    padded[: len(segments)] = geometry.transform_segments(segments, region, np.array([0, 0, *size]))
    box = ((box - np.tile(region[:2], 2)) / scale).astype(np.float32)
    return SegmentExample(geometry.crop_region(pixels, region, size), padded, box, layout)
