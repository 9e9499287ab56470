"""Writes the review page. It is meant to be shared, so it names no directory above the inputs."""

import base64
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsr_jax.errors import UserError
from tsr_jax.geo.geodesy import GeoPosition
from tsr_jax.inference.predictions import ClassIdentity
from tsr_jax.io.atomic_write import write_atomically, write_bytes
from tsr_jax.io.output_markers import mark_directory
from tsr_jax.signs import codes, values
from tsr_jax.surveying.edits import Edits, get_country
from tsr_jax.surveying.entries import Entry, View, compute_fingerprint
from tsr_jax.surveying.identity import ANCHOR_KEYS
from tsr_jax.surveying.result_cache import CACHE_DIRECTORY
from tsr_jax.surveying.results import SIGN_KEYS, SurveyedSign, TrackRecord

NAME, IMAGE_DIRECTORY = "review.html", "review_files"
MAX_INLINE_BYTES = 24_000_000  # a page with more image data links to it, and so still opens quickly
_CROP_LINK = re.compile(rf"{IMAGE_DIRECTORY}/[\w-]+\.webp", re.ASCII)
_UNITS = {
    "speed": ["km/h", "mph"],
    **{quantity: ["m", "ft"] for quantity in ("height", "width", "length")},
    **{quantity: ["t"] for quantity in ("weight", "axle_load")},
    "gradient": ["%"],
    "distance": ["m", "km", "ft", "yd", "mi"],
}
_PLACEHOLDER_VALUE = 987
_COMMON_VALUES = range(5, 145, 5)  # only these have codes of their own, such as DE:274.1 for 30


@dataclass
class ImageSources:
    """Locates the images of this run's signs, and the crops that an earlier survey links to."""

    get_image_paths: Callable[[TrackRecord], tuple[Path, Path]]
    save_dir: Path
    previous_path: Path | None

    @functools.cached_property
    def _previous_directories(self) -> list[Path]:
        """Where the earlier --save_dir may be: this one, or at or beside the earlier GeoJSON."""
        parent = (self.previous_path or self.save_dir).absolute().parent
        siblings = sorted(path.parent for path in parent.glob(f"*/{IMAGE_DIRECTORY}"))
        return [self.save_dir, parent, *siblings]

    def find_crop(self, entry: Entry) -> Path | None:
        if entry.record:
            return self.get_image_paths(entry.record)[0]
        link = entry.sign.crop or ""
        paths = (each / link for each in self._previous_directories if _CROP_LINK.fullmatch(link))
        return next(filter(Path.is_file, paths), None)


def format_crop_link(sign: SurveyedSign) -> str:
    """Return the crop's path within --save_dir. Each date keeps its own crop."""
    name = "-".join(filter(None, (sign.id, (sign.last_seen or "")[:10])))
    safe_name = re.sub(r"[^A-Za-z0-9-]", lambda match: f"_{ord(match[0]):x}_", name)
    return f"{IMAGE_DIRECTORY}/{safe_name[-120:]}.webp"


def prepare_directory(save_dir: Path) -> Path:
    """Check that `save_dir` is writable, and return a path for the page that loses nothing."""
    for path in (save_dir / NAME, save_dir / "review-2.html"):
        if not path.is_file():
            break
        with path.open("rb") as file:
            head = file.read(1024)
        if b'content="tsr survey"' not in head:
            raise UserError(f"{path} is not a survey's page. Choose another --save_dir.")
        if b'<meta name="edits" content="file">' in head:
            break
    else:
        raise UserError(f"{path} is a page of release 0.2.0. Choose another --save_dir.")
    mark_directory(save_dir / CACHE_DIRECTORY)
    mark_directory(save_dir / IMAGE_DIRECTORY)
    return path


def write_page(
    path: Path,
    entries: Sequence[Entry],
    sources: ImageSources,
    edits: Edits,
    polylines: Sequence[Sequence[GeoPosition]],
    classes: Sequence[ClassIdentity],
    notes: Sequence[str],
) -> None:
    """Write each sign's crop, and the page. `classes` are those that a reviewer may choose."""
    import jinja2

    images = [_list_images(entry, sources) for entry in entries]
    sizes = {source: source.stat().st_size for each in images for source, _ in each.values()}
    is_inline = sum(sizes.values()) <= MAX_INLINE_BYTES
    indices = {source: index for index, source in enumerate(sizes)} if is_inline else {}
    for each in images:
        for role, (source, link) in each.items():
            if role == "crop" or not is_inline:
                _copy_image(source, path.parent / link)

    records = [entry.record for entry in entries if entry.record]
    names = _shorten_paths(
        {each for record in records for each in (record.recording, record.sign.path)}
    )
    signs = []
    for entry, each in zip(entries, images, strict=True):
        references = {role: indices.get(source, link) for role, (source, link) in each.items()}
        signs.append(_serialize_entry(entry, references, names))
    countries = {get_country(entry.detected or entry.sign) for entry in entries}
    content = {
        "keys": SIGN_KEYS,
        "anchor_keys": ANCHOR_KEYS,
        "view_keys": View._fields,
        "signs": signs,
        "route": [
            [[round(angle, 6) for angle in point[:2]] for point in line] for line in polylines
        ],
        "classes": list(map(_serialize_class, classes)),
        "countries": {
            each: _build_code_table(each, classes) for each in sorted(filter(None, countries))
        },
        "unmatched": edits.unmatched,
        "recordings": edits.recordings,
    }
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    encoded = (base64.b64encode(source.read_bytes()).decode() for source in indices)
    stream = environment.get_template(NAME).stream(content=content, images=encoded, notes=notes)
    with write_atomically(path) as temporary_path:
        stream.dump(str(temporary_path), "utf-8", "replace")


def _list_images(entry: Entry, sources: ImageSources) -> dict[str, tuple[Path, str]]:
    """By role, each image's file and its link within --save_dir."""
    link, images = format_crop_link(entry.sign), {}
    if crop := sources.find_crop(entry):
        images["crop"] = crop, entry.sign.crop or link
    if entry.record and entry.sign.status != "missing":
        images["frame"] = sources.get_image_paths(entry.record)[1], link.replace(".", "-frame.")
    if entry.previous and (crop := sources.find_crop(entry.previous)):
        images["previous"] = crop, link.replace(".", "-previous.")
    return images


def _copy_image(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    try:
        os.link(source, target)  # takes no space; the cache never rewrites a file in place
    except OSError:
        write_bytes(target, source.read_bytes(), durable=False)


def _serialize_entry(
    entry: Entry, images: dict[str, int | str], names: dict[str, str]
) -> dict[str, Any]:
    path, record = entry.sign.path, entry.record
    # A sign that was not surveyed again has only its earlier crop to show.
    old = entry.previous.sign if entry.previous else None if record else entry.sign
    previous = old and {key: getattr(old, key) for key in ("name", "value", "unit", "last_seen")}
    name = names.get(path) or re.split(r"[/\\]", path)[-1]
    detected = (entry.detected or entry.sign).as_dict() | {"path": name}
    return {
        "detected": [detected[key] for key in SIGN_KEYS],  # without keys, it is half the size
        "views": entry.views,
        "recording": record and (compute_fingerprint(record.recording), names[record.recording]),
        "size": record and record.size,
        "crop": images.get("crop"),
        "frame": images.get("frame"),
        "previous": previous and previous | {"crop": images.get("previous" if record else "crop")},
        "edit": entry.edit,
    }


def _serialize_class(identity: ClassIdentity) -> dict[str, Any]:
    return {
        "class_id": identity.class_id,
        "name": identity.name,
        "meaning": identity.meaning,
        "value": values.get_class_value(identity.meaning),
        "units": _UNITS.get(values.get_quantity(identity.meaning) or "", []),
    }


def _build_code_table(country: str, classes: Iterable[ClassIdentity]) -> dict[str, Any]:
    """Tabulate `format_code` for the page.

    A meaning's keys are "" for no value, "UNIT *" for a template, and "UNIT VALUE" for exceptions.
    """
    table = {}
    for meaning in filter(None, (identity.meaning for identity in classes)):
        variants = {"": codes.format_code(country, meaning)}
        units = _UNITS.get(values.get_quantity(meaning) or "")
        for unit in [*units, None] if units else ():
            code = codes.format_code(country, meaning, _PLACEHOLDER_VALUE, unit)
            template = code and code.replace(str(_PLACEHOLDER_VALUE), "{value}")
            variants[f"{unit or ''} *"] = template
            class_value = values.get_class_value(meaning)
            for value in [class_value] if class_value else _COMMON_VALUES:
                code = codes.format_code(country, meaning, value, unit)
                if code != (template and template.replace("{value}", f"{value:g}")):
                    variants[f"{unit or ''} {value:g}"] = code
        if any(variants.values()):
            table[meaning] = variants
    return {"codes": table, "speed_unit": values.get_speed_unit(country)}


def _shorten_paths(paths: set[str]) -> dict[str, str]:
    """Map each path to its name, with only as many directories as make it unique."""
    parts = {path: Path(path).absolute().parts[1:] for path in paths}
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < len(set(parts.values())):
        depth += 1
    return {path: "/".join(each[-depth:]) for path, each in parts.items()}
