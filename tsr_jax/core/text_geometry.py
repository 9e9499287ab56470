"""The inputs and outputs of the text reader's networks, shared by training and inference.

A segment is a parallelogram with vertical sides, as five numbers: left, right, the y of its
centre, its height, and its rise (the y of its right end minus that of its left end). A plate is
one segment, and so is a text line, whose height is that of its capitals.
"""

import string

import numpy as np
from PIL import Image

ARROWS = "↑↓←→↕↔"
OTHER_GLYPH = "¤"  # a pictogram, or a character of another script
# Index 0 is the CTC blank. Other diacritics are read as their base letter.
ALPHABET = (
    "_ " + string.digits + string.ascii_letters + "ÄÖÜäöüßéèàåčšž.,-:%'\"/()" + ARROWS + OTHER_GLYPH
)
LAYOUTS = (
    *("background", "other", "plate", "speed", "height", "width", "length", "weight"),
    *("axle_load", "distance", "gradient"),
)

ROW_STRIDE = 4
STRIP_SIZE, FACE_SIZE = (48, 80), (48, 48)  # width and height
LINE_HEIGHT, CAP_HEIGHT = 24, 13
LINE_MARGIN = 0.6  # left and right of a line, in cap heights
FACE_MARGIN = 0.1  # around a sign or plate, as a fraction of its sides


def compute_strip_region(box: np.ndarray) -> np.ndarray:
    """The region [4] that is searched for the plates of the sign in `box`."""
    left, top, right, bottom = box
    width, centre = right - left, (left + right) / 2
    height = np.clip(bottom - top, 0.8 * width, 1.6 * width)
    return np.array([centre - width, bottom - 0.6 * height, centre + width, bottom + 2.4 * height])


def compute_face_region(box: np.ndarray) -> np.ndarray:
    """The region [4] that is searched for the text lines of the sign or plate in `box`."""
    margin = FACE_MARGIN * (box[2:] - box[:2])
    return np.concatenate([box[:2] - margin, box[2:] + margin])


def crop_region(pixels: np.ndarray, region: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resamples `region` (left, top, right, bottom) of uint8 RGB `pixels` to `size`."""
    left, top, right, bottom = region
    return _sample_segment(
        pixels, np.array([left, right, (top + bottom) / 2, bottom - top, 0]), size
    )


def crop_line(pixels: np.ndarray, segment: np.ndarray, width: int, padding: int = 0) -> np.ndarray:
    """A text line with its margins, as standardized float32 [LINE_HEIGHT + 2 * padding, width]."""
    left, right, y, height, rise = segment
    margin, rows = LINE_MARGIN * height, LINE_HEIGHT + 2 * padding
    rise *= 1 + 2 * margin / (right - left)
    region = np.array([left - margin, right + margin, y, height * rows / CAP_HEIGHT, rise])
    gray = _sample_segment(pixels, region, (width, rows), "L").astype(np.float32)
    text = gray[(rows - CAP_HEIGHT) // 2 :][:CAP_HEIGHT, width // 6 : width - width // 6]
    return ((gray - text.mean()) / (text.std() + 3)).clip(-3, 3)


def compute_line_width(segment: np.ndarray) -> float:
    """The width in pixels at which `crop_line` keeps the aspect ratio of `segment`."""
    return float(CAP_HEIGHT * ((segment[1] - segment[0]) / segment[3] + 2 * LINE_MARGIN))


def _sample_segment(
    pixels: np.ndarray, segment: np.ndarray, size: tuple[int, int], mode: str = "RGB"
) -> np.ndarray:
    """Antialiased. Outside the image, the edge pixels repeat."""
    left, right, y, height, rise = segment.tolist()
    top, bottom = y - (height + abs(rise)) / 2, y + (height + abs(rise)) / 2
    step = max(1, int(min((right - left) / size[0], height / size[1]) / 3))
    x0, y0 = int(np.floor(left)) - 1, int(np.floor(top)) - 1
    columns, rows = np.arange(x0, right + 1 + step, step), np.arange(y0, bottom + 1 + step, step)
    rows = rows.astype(int).clip(0, len(pixels) - 1)
    columns = columns.astype(int).clip(0, pixels.shape[1] - 1)
    window = pixels[rows, columns[0] : columns[-1] + 1].take(columns - columns[0], axis=1)
    box = tuple((np.array([left - x0, top - y0, right - x0, bottom - y0]) + (step - 1) / 2) / step)
    scale = size[1] / height
    tall_size = (size[0], round(size[1] + abs(rise) * scale))
    image = Image.fromarray(window).convert(mode).resize(tall_size, Image.Resampling.BICUBIC, box)
    if tall_size != size:
        shear = (1, 0, 0, rise * scale / size[0], 1, max(0, -rise * scale))
        image = image.transform(size, Image.Transform.AFFINE, shear, Image.Resampling.BILINEAR)
    return np.asarray(image)


def transform_segments(segments: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Maps segments [n, 5] by the scaling that takes the box `source` to the box `target`."""
    scale_x, scale_y = (target[2:] - target[:2]) / (source[2:] - source[:2])
    shift_x, shift_y = target[:2] - source[:2] * (scale_x, scale_y)
    return segments * (scale_x, scale_x, scale_y, scale_y, scale_y) + (
        shift_x,
        shift_x,
        shift_y,
        0,
        0,
    )


def compute_bounding_boxes(segments: np.ndarray) -> np.ndarray:
    """Boxes [..., 4] around segments [..., 5]."""
    left, right, y, height, rise = np.moveaxis(segments, -1, 0)
    half = (height + np.abs(rise)) / 2
    return np.stack([left, y - half, right, y + half], axis=-1)


def decode_segments(rows: np.ndarray, width: int) -> np.ndarray:
    """Segments [..., rows, 5] in input pixels, from a `SegmentDetector`'s [..., rows, 6]."""
    xp = rows.__array_namespace__()
    centres = (np.arange(rows.shape[-2]) + 0.5) * ROW_STRIDE
    left, right = width * (0.25 + rows[..., 1] / 8), width * (0.75 + rows[..., 2] / 8)
    y, height = centres + ROW_STRIDE * rows[..., 3], 10 * xp.exp(rows[..., 4].clip(-6, 6) / 2)
    return xp.stack([left, right, y, height, ROW_STRIDE * rows[..., 5]], axis=-1)


def decode_box(summary: np.ndarray) -> np.ndarray:
    """The box [..., 4] of the sign or plate in input pixels, from the line detector's summary."""
    return 4 * summary[..., len(LAYOUTS) :] + np.array([4, 4, 44, 44], np.float32)
