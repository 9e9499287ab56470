from datetime import datetime, timedelta

import pytest
from drives import METRE, START, make_northward_fixes, write_gpx
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational

from tsr_jax.geo.exif import read_photo_metadata
from tsr_jax.geo.georeferencing import georeference
from tsr_jax.geo.metadata import Panorama

LOCAL = {Base.DateTimeOriginal: "2024:05:03 14:00:00"}


def make_gps(latitude=47.5, longitude=19.05, heading=None):
    tags = {1: "NS"[latitude < 0], 3: "EW"[longitude < 0]}
    for tag, degrees in ((2, latitude), (4, longitude)):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        tags[tag] = (*divmod(minutes, 60), round(seconds, 4))
    return tags if heading is None else tags | {GPS.GPSImgDirection: float(heading)}


def save_photo(path, tags=(), gps=(), xmp="", size=(64, 48), **main_tags):
    exif = Image.Exif()
    exif.update({Base[name]: value for name, value in main_tags.items()})
    exif.get_ifd(IFD.Exif).update(tags)
    exif.get_ifd(IFD.GPSInfo).update(gps)
    packet = f"<x:xmpmeta><rdf:RDF><rdf:Description {xmp}</rdf:Description></rdf:RDF></x:xmpmeta>"
    Image.new("RGB", size).save(path, exif=exif.tobytes(), xmp=packet.encode() if xmp else b"")
    return path


@pytest.fixture
def read_photo(tmp_path):
    return lambda *args, **tags: read_photo_metadata(save_photo(tmp_path / "a.jpg", *args, **tags))


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.png"])
def test_a_photos_time_and_position(tmp_path, name):
    tags = LOCAL | {Base.OffsetTimeOriginal: "+02:00"}
    photo = read_photo_metadata(save_photo(tmp_path / name, tags, make_gps(-34.6, -58.38, 270)))
    assert photo.capture_time == START
    assert photo.position == pytest.approx((-34.6, -58.38, 270))


def test_gps_tags_without_a_fix_are_reported(tmp_path):
    paths = [save_photo(tmp_path / "a.jpg", LOCAL, make_gps(0, 0)), tmp_path / "absent.jpg"]
    inputs = georeference(paths)
    assert [photo.position for photo in inputs.photos] == [None, None]
    assert inputs.photos[0].capture_time == datetime(2024, 5, 3, 14)
    assert len(inputs.warnings) == 1 and "a.jpg" in inputs.warnings[0]


@pytest.mark.parametrize(
    ("text", "seconds"), [(" 900", 0.09), ("9   ", 0.9), ("  5", 0.005), ("   ", 0), ("x", 0)]
)
def test_padded_subseconds(read_photo, text, seconds):
    photo = read_photo(LOCAL | {Base.SubsecTimeOriginal: text})
    assert photo.capture_time == datetime(2024, 5, 3, 14) + timedelta(seconds=seconds)


def test_a_zoneless_time_gets_its_zone(tmp_path):
    gps_time = {GPS.GPSDateStamp: "2024:05:03", GPS.GPSTimeStamp: (11.0, 59.0, 58.0)}
    paths = [
        save_photo(tmp_path / "by_position.jpg", LOCAL, make_gps()),
        save_photo(tmp_path / "by_gps_time.jpg", LOCAL, make_gps(40, -74) | gps_time, Model="b"),
        save_photo(tmp_path / "by_track.jpg", LOCAL, Model="c"),
        save_photo(tmp_path / "IMG_20240503_140000.jpg", Model="d"),
    ]
    photos = georeference(paths, gpx=write_gpx(tmp_path / "a.gpx", make_northward_fixes())).photos
    assert [photo.capture_time for photo in photos] == [START] * 4
    assert photos[2].position == pytest.approx((47, 19, 0))


def test_unused_fields_of_a_coordinate_may_be_zero_over_zero(read_photo):
    unused = IFDRational(0, 0)
    gps = make_gps() | {2: (47, IFDRational(30_123, 1000), unused), 4: (19.25, unused, unused)}
    assert read_photo(gps=gps).position == pytest.approx((47.50205, 19.25, None))


@pytest.mark.parametrize(
    "xmp",
    [
        'exif:GPSLatitude="47,30.0S" exif:GPSLongitude="19,3.0E" exif:GPSImgDirection="181/2">',
        "><exif:GPSLatitude>47,30,0S</exif:GPSLatitude>\n<exif:GPSLongitude>19,3,0E"
        "</exif:GPSLongitude><GPano:PoseHeadingDegrees>90.5</GPano:PoseHeadingDegrees>",
        "drone-dji:GpsLatitude='-47.5' drone-dji:GpsLongtitude='+19.05' d:GimbalYawDegree='90.5'>",
    ],
)
def test_a_position_in_xmp(read_photo, xmp):
    assert read_photo(xmp=xmp).position == pytest.approx((-47.5, 19.05, 90.5))


def test_a_magnetic_heading_becomes_true(read_photo):
    seattle = make_gps(47.6, -122.3, 350)  # the declination is 15 degrees east
    for reference, expected in (("M", 5), ("T", 350)):
        photo = read_photo(LOCAL, seattle | {GPS.GPSImgDirectionRef: reference})
        assert photo.position.heading == pytest.approx(expected, abs=0.5)


def get_headings(directory, headings):
    paths = [
        save_photo(directory / f"{index}.jpg", gps=make_gps(47.5, 19 + 12 * index * METRE, heading))
        for index, heading in enumerate(headings)
    ]
    return [photo.position.heading for photo in georeference(paths).photos]


@pytest.mark.parametrize(
    ("tagged", "expected"),
    [
        ([0] * 5, [90] * 5),
        ([213.5] * 12, [90] * 12),
        ([None] * 3, [90] * 3),
        ([100] * 5, [100] * 5),
        ([178, 182, 181, 179], [178, 182, 181, 179]),  # a camera that faces sideways
        ([178, 182, 180, 7, 7, 7], [178, 182, 180, 180, 180, 180]),
    ],
)
def test_the_direction_of_travel_replaces_a_stuck_compass(tmp_path, tagged, expected):
    assert get_headings(tmp_path, tagged) == pytest.approx(expected, abs=0.1)


def test_the_time_of_a_batch_export_is_dropped(tmp_path):
    paths = [save_photo(tmp_path / f"{n}.jpg", DateTime="2024:05:03 14:00:00") for n in range(3)]
    assert [photo.capture_time for photo in georeference(paths).photos] == [None] * 3
    paths = [save_photo(tmp_path / f"20240503_140000_frame{n}.jpg") for n in range(3)]
    assert [photo.capture_time for photo in georeference(paths).photos] == [None] * 3
    paths = [save_photo(tmp_path / f"{n}.jpg", LOCAL, make_gps(47 + n / 100)) for n in range(3)]
    assert [photo.capture_time for photo in georeference(paths).photos] == [None] * 3


def test_the_field_of_view_comes_from_the_focal_length(read_photo):
    equivalent = {Base.FocalLengthIn35mmFilm: 18}
    assert read_photo(equivalent, size=(60, 40)).camera.field_of_view == pytest.approx(90)
    portrait = read_photo(equivalent, size=(60, 40), Orientation=6)
    assert portrait.camera.field_of_view == pytest.approx(67.38, abs=0.01)
    sensor = {Base.FocalLength: 18.0, Base.FocalPlaneXResolution: 1000.0}
    sensor |= {
        Base.FocalPlaneResolutionUnit: 3,
        Base.ExifImageWidth: 3600,
        Base.ExifImageHeight: 2400,
    }
    assert read_photo(sensor, size=(60, 40)).camera.field_of_view == pytest.approx(90)


def test_a_panorama_is_recognized_by_its_tags_or_its_shape(read_photo):
    tag = 'GPano:ProjectionType="equirectangular" '
    names = "FullPanoWidth FullPanoHeight CroppedAreaImageWidth CroppedAreaImageHeight"
    names = [*names.split(), "CroppedAreaLeft", "CroppedAreaTop"]
    values = zip(names, (360, 180, 180, 60, 90, 50), strict=True)
    extent = " ".join(f'GPano:{name}Pixels="{value}"' for name, value in values)
    assert read_photo(xmp=f"{tag}>", size=(64, 32)).camera.panorama == Panorama()
    assert read_photo(xmp=f"{tag}{extent}>", size=(90, 30)).camera.panorama == (-90, 90, 40, -20)
    assert read_photo(xmp=f"{tag}>", size=(40, 50)).camera.panorama is None  # a crop of one
    assert read_photo(size=(2048, 1024)).camera.panorama == Panorama()
    assert read_photo({Base.FocalLengthIn35mmFilm: 26}, size=(2048, 1024)).camera.panorama is None
