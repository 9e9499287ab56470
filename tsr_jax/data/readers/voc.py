"""Pascal VOC labels: one XML file per image, with zero-based pixel coordinates."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

from tsr_jax.core.detections import Detections
from tsr_jax.data.file_tree import File, FileTree
from tsr_jax.data.labels import make_natural_key
from tsr_jax.data.readers import pairing
from tsr_jax.data.readers.box_labels import (
    BoxLabel,
    BoxListing,
    LabelledImage,
    Size,
    enclose_polygon,
    enclose_rotated,
    make_line_locator,
    parse_numbers,
    read_text,
)
from tsr_jax.data.readers.pairing import ImageIndex, filter_by_suffix, get_directory
from tsr_jax.errors import UserError

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_ROOT = re.compile(r"<annotation[\s>/]", re.IGNORECASE)
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def is_present(tree: FileTree, image_index: ImageIndex) -> bool:
    return any(is_voc(read_text(file)) for file in filter_by_suffix(tree, ".xml"))


def is_voc(text: str) -> bool:
    return bool(_ROOT.search(text))


def read(tree: FileTree, image_index: ImageIndex) -> BoxListing:
    listed = _read_label_map(tree)
    spellings = {name.casefold(): name for name in listed}
    by_stem: dict[str, LabelledImage] = {}
    stated = {}
    for file in filter_by_suffix(tree, ".xml"):
        if is_voc(text := read_text(file)) or image_index.has_stem(file.name[:-4]):
            root = _parse_xml(file, text)
            if root.tag != "annotation":
                continue
            labels = []
            for label in (_parse_label(file, element) for element in root.iter("object")):
                if listed and label.name.casefold() not in spellings:
                    raise UserError(f"{label.locate()}: labelmap.txt lacks the class {label.name}.")
                # Names are typed for each box, so "Stop" and "stop" are one class.
                name = spellings.setdefault(label.name.casefold(), label.name)
                labels.append(label._replace(name=name))
            size, owner = _parse_size(file, root), _get_text(root, "owner/name")
            entry = LabelledImage(file, file, labels, size=size, is_upright=owner == "Label Studio")
            by_stem[file.name[:-4]] = entry
            stated[file.name[:-4]] = get_directory(file) + _get_text(root, "filename")
    # Files are often renamed together, which leaves the name inside stale; so that comes second.
    paired = image_index.pair(list(by_stem), str(tree.root))
    taken = set(paired.values())
    inner = image_index.pair([stated[x] for x in by_stem if x not in paired], str(tree.root))
    for path in by_stem.keys() - paired.keys():
        if stated[path] in inner and inner[stated[path]] not in taken:
            paired[path] = inner[stated[path]]
    labelled = [by_stem[path]._replace(image=paired[path]) for path in by_stem if path in paired]
    labelled += image_index.find_unlabelled_siblings(labelled)
    names = listed or sorted(spellings.values(), key=lambda name: make_natural_key(name.casefold()))
    absent = [f"{path}.xml" for path in by_stem if path not in paired]
    listing = BoxListing("voc", names, labelled, absent)
    pairing.apply_splits(listing, pairing.read_split_lists(tree, image_index, absent))
    return listing


def _read_label_map(tree: FileTree) -> list[str]:
    """Read CVAT's class list, whose lines are name:colour:parts:actions."""
    files = filter_by_suffix(tree, "labelmap.txt")
    lines = [line for file in files for line in read_text(file).splitlines()]
    names = (line.rsplit(":", 3)[0].strip() for line in lines if not line.startswith("#"))
    return [name for name in names if name not in ("", "background")]


def _parse_xml(file: File, text: str) -> Element:
    """Parse with lower-case tags and line numbers, which ElementTree's parser discards."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    skipped = text[: len(text) - len(text.lstrip())].count("\n")

    def handle_start(tag: str, _: object) -> None:
        builder.start(tag.lower(), {"line": str(parser.CurrentLineNumber + skipped)})

    def reject_entity(*_: object) -> None:
        raise UserError(f"{file}, line {parser.CurrentLineNumber}: labels may not define entities.")

    parser.StartElementHandler, parser.EndElementHandler = handle_start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        line, cause = error.lineno + skipped, expat.ErrorString(error.code)
        raise UserError(f"{file}, line {line}: not valid XML: {cause}.") from error
    return builder.close()


def _get_text(element: Element, path: str) -> str:
    return " ".join(element.findtext(path, "").split())


def _make_locator(file: File, element: Element) -> Callable[[], str]:
    return make_line_locator(file, int(element.attrib["line"]))


def _parse_size(file: File, root: Element) -> tuple[float, float] | None:
    """Return the stated size, or None for the 0 that labelImg writes if it is unknown."""
    texts = [_get_text(root, f"size/{side}") or 0 for side in ("width", "height")]
    width, height = parse_numbers(texts, _make_locator(file, root))
    return (width, height) if min(width, height) > 0 else None


def _parse_label(file: File, element: Element) -> BoxLabel:
    locate, name = _make_locator(file, element), _get_text(element, "name")
    if not name:
        raise UserError(f"{locate()}: the object has no <name>.")
    box: Sequence[float]
    if (corners := element.find("bndbox")) is not None:
        box = parse_numbers([_get_text(corners, x) for x in _EDGES], _make_locator(file, corners))
        attributes = {
            _get_text(attribute, "name").lower(): _get_text(attribute, "value")
            for attribute in element.iterfind("attributes/attribute")
        }
        degrees = attributes.get("rotation") or _get_text(element, "rotation") or 0  # from CVAT
        box = enclose_rotated(box, *parse_numbers([degrees], locate))
    elif (rotated := element.find("robndbox")) is not None:  # from roLabelImg, in radians
        texts = [_get_text(rotated, tag) for tag in ("cx", "cy", "w", "h", "angle")]
        x, y, width, height, angle = parse_numbers(texts, locate)
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        box = enclose_rotated(box, math.degrees(angle))
    else:
        points = [
            point.text
            for polygon in element.findall("polygon")
            for point in polygon.iter()
            if re.fullmatch(r"[xy]\d*", point.tag)
        ]
        if len(points) < 6:
            raise UserError(f"{locate()}: the object has no <bndbox> or <polygon>.")
        box = enclose_polygon(parse_numbers(points, locate))
    return BoxLabel(box, name, locate, _get_text(element, "difficult").lower() in ("1", "true"))


def format_labels(path: str, size: Size, detections: Detections, names: Sequence[str]) -> str:
    """Return one image's XML, with every field that labelImg writes but the absolute path."""

    def add_fields(parent: Element, **fields: object) -> Element:
        for tag, value in fields.items():
            SubElement(parent, tag).text = _NOT_IN_XML.sub("\ufffd", str(value))
        return parent

    image = PurePosixPath(path)
    root = add_fields(Element("annotation"), folder=image.parent.name, filename=image.name)
    add_fields(SubElement(root, "source"), database="Unknown")
    add_fields(SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    add_fields(root, segmented=0)
    for box, label in zip(detections.boxes.round().astype(int), detections.class_ids, strict=True):
        sign = SubElement(root, "object")
        add_fields(sign, name=names[label], pose="Unspecified", truncated=0, difficult=0)
        add_fields(SubElement(sign, "bndbox"), **dict(zip(_EDGES, box, strict=True)))
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
