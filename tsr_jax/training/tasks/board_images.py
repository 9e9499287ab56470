"""Training windows of the board finder: signs on zone boards, on other boards, and on none."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from tsr_jax.core import boxes, tiles
from tsr_jax.core.verification import BOARD_SCALE, WINDOW_SIZE, compute_windows
from tsr_jax.data.dataset import Split
from tsr_jax.data.readers import drawings
from tsr_jax.drawing import camera, patches, pose, posts, sprites
from tsr_jax.drawing.pen import sample_choice
from tsr_jax.drawing.variation import add_backing_board, vary_template
from tsr_jax.signs.catalogue import is_speed_zone, is_zone, load_catalogue

# Zones, real signs, and signs on a board with conditions; the rest are plain drawn signs.
BOARD_SHARE, REAL_SHARE, MOUNTED_SHARE = 0.36, 0.12, 0.17
OFFICIAL_WEIGHT = 3  # of a zone's official drawing, against one of our variants
# Most plain signs are of the kinds that are also printed on boards.
FACE_KINDS = ("maximum-speed-limit", "no-parking", "no-stopping", "-only", "--parking")
_MIN_CONTRAST = 70  # levels between a board and its print
_CANVAS_SIZE = patches.PATCH_SIZE


def find_face(board: Image.Image) -> np.ndarray | None:
    """The box of the largest roughly square shape on a board, as fractions of its size."""
    pixels = np.asarray(board).astype(int)
    if (pixels[..., 3] > 128).mean() < 0.9:
        return None
    ground = np.median(pixels[[len(pixels) // 12, -len(pixels) // 12], :, :3], axis=(0, 1))
    shapes = _find_components(np.abs(pixels[..., :3] - ground).max(-1) > _MIN_CONTRAST)
    widths, heights = boxes.compute_sizes(shapes).T
    areas = widths * heights / (board.width * board.height)
    is_face = (np.abs(np.log(widths / heights)) < 0.15) & (areas > 0.15) & (areas < 0.7)
    return shapes[(areas * is_face).argmax()] / np.tile(board.size, 2) if is_face.any() else None


def _get_central_face(board: Image.Image) -> np.ndarray:
    return boxes.make_boxes(np.full(2, 0.5), 0.7 * min(board.size) / np.array(board.size))


def _find_components(mask: np.ndarray) -> np.ndarray:
    """The bounding boxes [n, 4] of the connected regions of `mask`, by label propagation."""
    labels = np.arange(1, mask.size + 1, dtype=np.int32).reshape(mask.shape) * mask
    while True:
        padded = np.pad(labels, 1)
        neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
        previous, labels = labels, functools.reduce(np.maximum, neighbours, labels) * mask
        if np.array_equal(previous, labels):
            break
    points = (np.argwhere(labels == label)[:, ::-1] for label in np.unique(labels[mask]))
    return np.reshape([[*each.min(0), *each.max(0) + 1] for each in points], (-1, 4))


def render_shard(
    directory: str,
    backgrounds: np.ndarray,
    real_signs: np.ndarray,
    count: int,
    seed: int,
    index: int,
) -> Split:
    """`count` windows, whose labels are cells [5] with a score of 0 or 1.

    `real_signs` [n, 3] are the centre and size of a photographed sign in each background.
    """
    rng, templates = np.random.default_rng([seed, index]), drawings.read_templates(directory)
    boards, plain, faces, plates = [], [], [], []
    for entry in load_catalogue():
        images = [template.image for template in templates.get(entry.meaning, ())]
        if is_zone(entry.meaning):
            official = [each.image for each in templates.get(entry.meaning, ()) if each.is_official]
            images += official * (OFFICIAL_WEIGHT - 1) * is_speed_zone(entry.meaning)
            # The stripes of an end sign join its face to the border.
            locate_face = _get_central_face if "--end-of-" in entry.meaning else find_face
            pairs = [(image, locate_face(image)) for image in images]
            boards += [(image, face) for image, face in pairs if face is not None]
        elif entry.meaning.startswith("complementary"):
            plates += images
        else:
            plain += images
            is_face = any(kind in entry.meaning for kind in FACE_KINDS)
            faces += [image for image in images if is_face and find_face(image) is None]
    others = [
        vary_template(sample_choice(rng, group), rng)
        for group in (plates, plates, faces, plain) * 200
    ]
    windows, labels = [], []
    for kind in rng.random(count):
        choice = rng.integers(len(backgrounds))
        image, board = Image.fromarray(backgrounds[choice]), None
        if kind < REAL_SHARE:
            anchor = boxes.make_boxes(real_signs[choice, :2], real_signs[choice, 2])
        elif kind < REAL_SHARE + MOUNTED_SHARE:
            template, face = _mount_face(sample_choice(rng, faces), plates, rng)
            image, _, anchor = _paste_board(image, template, face, others, rng)
        elif kind < 1 - BOARD_SHARE:
            template = sample_choice(rng, faces if rng.random() < 0.6 else plain)
            image, anchor = _paste_sign(image, template, 1, others, rng)
        else:
            template, face = sample_choice(rng, boards)
            image, board, anchor = _paste_board(image, template, face, others, rng)
        window, label = _crop_window(image, anchor, board, rng)
        windows.append(window)
        labels.append(label)
    return Split(np.stack(windows), np.array(labels, np.float32))


def _mount_face(
    template: Image.Image, plates: Sequence[Image.Image], rng: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    """A board with `template` above small print or plates, and its face as in `find_face`."""
    template = template.resize((64, max(64 * template.height // template.width, 8)))
    board = add_backing_board(template, rng)
    margin = (board.width - template.width) // 2
    if rng.random() < 0.6:
        rows = np.linspace(margin + template.height + 1, board.height, rng.integers(2, 4))
        for top, bottom in itertools.pairwise(rows.astype(int).tolist()):
            edges = margin, top, board.width - margin, max(bottom, top + 1)
            posts.paste(board, sample_choice(rng, plates), edges)
    return board, (margin + np.array([0, 0, *template.size])) / np.tile(board.size, 2)


def _paste_board(
    background: Image.Image,
    template: Image.Image,
    face: np.ndarray,
    others: Sequence[Image.Image],
    rng: np.random.Generator,
) -> tuple[Image.Image, np.ndarray, np.ndarray]:
    """An image with the board at its centre, the board's box, and a proposal for its `face`."""
    scale = 1 / boxes.compute_sizes(face).min()
    image, board = _paste_sign(background, template, scale, others, rng)
    anchor = np.tile(board[:2], 2) + face * np.tile(boxes.compute_sizes(board), 2)
    return image, board, anchor + (board - anchor) * rng.random() ** 3


def _paste_sign(
    background: Image.Image,
    template: Image.Image,
    scale: float,
    others: Sequence[Image.Image],
    rng: np.random.Generator,
) -> tuple[Image.Image, np.ndarray]:
    """An image with the sign at its centre, `scale` times the size of a face, and its box."""
    left, top = rng.uniform(0, _CANVAS_SIZE / 2, 2).tolist()
    region = left, top, left + _CANVAS_SIZE / 2, top + _CANVAS_SIZE / 2
    image = background.resize((_CANVAS_SIZE,) * 2, Image.Resampling.BILINEAR, region)
    if rng.random() < 0.3:  # a bright sky, which looks most like a board
        sky = Image.new("RGB", image.size, tuple(rng.integers(215, 256, 3).tolist()))
        image = Image.blend(image, sky, rng.uniform(0.7, 1))
    sides = np.array(template.size) * pose.sample_foreshortening(rng, 1)[0]
    sides = np.maximum(sides * scale * rng.uniform(15, 28) / sides.max(), 6)
    box = boxes.make_boxes(np.full(2, _CANVAS_SIZE / 2), sides).round()
    left, top, right, bottom = box.astype(int).tolist()
    edges = left, top, right, bottom
    sprite = pose.pose_template(vary_template(template, rng), rng, (48, 48), rng.uniform(0, 0.9))
    gain, haze = rng.uniform(0.35, 1.4), 0.3 * rng.random() ** 3
    posts.draw_support(image, edges, rng, gain)
    for other, position in posts.sample_neighbours(edges, others, rng):
        posts.paste(image, sprites.apply_lighting(other, gain, haze), position)
    posts.paste(image, sprites.apply_lighting(sprite, gain, haze), edges)
    return camera.simulate_camera(image, rng, 1) if rng.random() < 0.4 else image, box


def _crop_window(
    image: Image.Image, anchor: np.ndarray, board: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """The window for `anchor` with a detector's errors, and `board` as a cell of that window."""
    sizes = boxes.compute_sizes(anchor)
    centre = boxes.compute_centres(anchor) + sizes * rng.normal(0, 0.04, 2)
    jittered = boxes.make_boxes(centre, sizes * np.exp(rng.normal(0.05, 0.08)))
    (window,) = compute_windows(jittered[None], BOARD_SCALE)
    pixels = image.crop(window.tolist()).resize((WINDOW_SIZE,) * 2, Image.Resampling.BILINEAR)
    if board is None:
        return np.asarray(pixels), [0.0] * 5
    zoom = WINDOW_SIZE / boxes.compute_sizes(window)
    offset = (boxes.compute_centres(board) - boxes.compute_centres(window)) * zoom / tiles.STRIDE
    log_sizes = np.log(boxes.compute_sizes(board) * zoom / tiles.ANCHOR_SIZE)
    return np.asarray(pixels), [1.0, *offset, *log_sizes]
