"""Small synthetic drives, in which signs are plain squares, and a fake detector for them."""

import dataclasses
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tsr_jax.config import Config
from tsr_jax.core.decision import DecisionRule
from tsr_jax.core.detections import Detections
from tsr_jax.inference.predictions import UNKNOWN_SIGN, ClassIdentity, Plate, SignDescription
from tsr_jax.inference.readings import SignReading
from tsr_jax.models.trained import TrainedModel
from tsr_jax.signs.classes import Classes

WIDTH, HEIGHT = 320, 180
START = datetime(2024, 5, 3, 12, tzinfo=UTC)
RED, GREEN, BLUE = range(3)
NAMES = ("Stop", "=1+1 </script><img src=x onerror='window.ran=1'>", "Einfahrt verboten, é")
METRE = 1 / 111_195  # in degrees of latitude


def project_sign(right, up, ahead, size=(WIDTH, HEIGHT), focal=0.7):
    """Of a sign of 0.7 m, from its position in metres; None unless most of it is in the image."""
    if ahead < 1:
        return None
    scale = focal * size[0] / ahead
    centre = np.array([size[0] / 2 + right * scale, size[1] * 0.6 - up * scale])
    whole = np.concatenate([centre - 0.35 * scale, centre + 0.35 * scale])
    box = np.clip(whole, 0, np.tile(size, 2))
    return box if (box[2:] - box[:2]).min() >= 0.4 * scale else None


def render_scene(signs, driven=0.0):
    """`signs` are a colour, metres to the right, and metres down the road."""
    pixels = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    for colour, right, ahead in signs:
        if (box := project_sign(right, 1, ahead - driven)) is not None:
            left, top, right, bottom = box.round().astype(int)
            pixels[top:bottom, left:right] = np.eye(3)[colour] * 230
    return pixels


def render_drive(signs=((RED, 3, 16),), seconds=1.5, rate=30):
    return [render_scene(signs, 10 * row / rate) for row in range(round(seconds * rate))]


def write_video(
    path,
    frames,
    *,
    rate=30,
    codec="libx264",
    tags=None,
    flags="",
    times=None,
    sound=False,
    **coding,
):
    """`coding` may hold `rotation`, `mirrored`, `encoder` options and encoder attributes."""
    with av.open(str(path), "w", options={"movflags": flags} if flags else {}) as container:
        container.metadata.update({"creation_time": START.isoformat()} if tags is None else tags)
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        options = {"preset": "superfast", "g": "10", **quiet, **coding.pop("encoder", {})}
        stream = container.add_stream(codec, rate, options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.time_base = Fraction(1, 3000)
        if rotation := coding.pop("rotation", 0):
            stream.set_display_rotation(rotation, coding.pop("mirrored", False))
        for name, value in coding.items():
            setattr(stream.cctx, name, value)
        audio = container.add_stream("pcm_s16le", 8000, layout="mono") if sound else None
        for row, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(
                format=coding.get("pix_fmt", "yuv420p"),
                dst_color_range=coding.get("color_range", 1),
            )
            frame.time_base = Fraction(1, 3000)
            frame.pts = round(3000 * (times[row] if times else row / rate))
            container.mux(stream.encode(frame))
            if audio:
                hiss = np.random.default_rng(row).integers(-40, 40, (1, 8000 // rate), np.int16)
                samples = av.AudioFrame.from_ndarray(hiss, "s16", "mono")
                samples.rate, samples.pts = 8000, row * hiss.size
                container.mux(audio.encode(samples))
        container.mux(stream.encode())
    return path


def write_photo(path, pixels, taken=None, position=None, zone=None, heading=None):
    tags = Image.Exif()
    if taken:
        tags.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
    if zone:
        tags.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = zone
    gps = tags.get_ifd(IFD.GPSInfo) if position else {}
    for angle, tag, sides in zip(
        position or (), (GPS.GPSLatitude, GPS.GPSLongitude), ("NS", "EW"), strict=False
    ):
        minutes, seconds = divmod(abs(angle) * 3600, 60)
        gps |= {tag: (*divmod(minutes, 60), round(seconds, 4)), tag - 1: sides[angle < 0]}
    if heading is not None:
        gps[GPS.GPSImgDirection] = float(heading)
    Image.fromarray(pixels).save(path, exif=tags.tobytes(), quality=90)
    return path


def write_gpx(path, *segments):
    """Each segment lists seconds after START, latitude and longitude."""
    point = '<trkpt lat="{1:.8f}" lon="{2}"><time>{0:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n'.format
    body = "".join(
        f"<trkseg>{''.join(point(START + timedelta(seconds=t), *at) for t, *at in fixes)}</trkseg>"
        for fixes in segments
    )
    path.write_text(f'<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk>{body}</trk></gpx>')
    return path


def make_northward_fixes(start=-5, end=10):
    """At 10 m/s, and at 47 N 19 E at START."""
    return [(time, 47 + 10 * time * METRE, 19.0) for time in range(start, end)]


class ColourDetector:
    """Detects saturated squares, and classifies them by their colour."""

    def __init__(self):
        self.search_count, self.batch_size = 0, 1
        self.reading = SignReading()
        self.model = TrainedModel(Config(), Classes(NAMES, (None,) * 3), {}, threshold=0.5)
        self.classifier = SimpleNamespace(
            model=self.model,
            decision_rule=DecisionRule(3),
            codes=(),
            country=None,
            expected_ids=range(3),
            identify=self.identify,
            describe=self.describe,
        )

    @staticmethod
    def identify(class_id):
        if class_id is None or class_id < 0:
            return UNKNOWN_SIGN
        return ClassIdentity(class_id, NAMES[class_id], f"m{class_id}", f"DE:{class_id}")

    def describe(self, class_id, reading, country=None):
        value, unit, _ = reading.values[0] if reading.values else (None, None, 0)
        plates = [Plate(plate.box, None, None, None, None, plate.text) for plate in reading.plates]
        return SignDescription(*self.identify(class_id), value, unit, plates)

    def resolve_threshold(self, threshold):
        return self.model.threshold if threshold is None else threshold

    def read(self, pixels, detections, indices):
        return [self.reading for _ in indices]

    def classify_frames(self, frames, min_score, regions=None):
        return [self.classify(pixels, self.propose(pixels, min_score)) for pixels in frames]

    def propose(self, pixels, min_score):
        self.search_count += 1
        is_saturated, corners = np.ptp(pixels, axis=2) > 120, []
        edges = np.flatnonzero(np.diff(is_saturated.any(0), prepend=False, append=False))
        for left, right in edges.reshape(-1, 2):
            rows = np.flatnonzero(is_saturated[:, left:right].any(1))
            if right - left >= 8:
                corners.append((left, rows[0], right, rows[-1] + 1))
        return Detections.from_boxes(corners, confidences=0.9)

    def classify(self, pixels, proposals):
        x, y = ((proposals.boxes[:, :2] + proposals.boxes[:, 2:]) // 2).astype(int).T
        return dataclasses.replace(proposals, logits=pixels[y, x].astype(np.float32) / 20)
