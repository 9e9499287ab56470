import numpy as np
import pytest

from tsr_jax.geo.geodesy import GeoPosition, compute_distance, offset_position
from tsr_jax.surveying import merging
from tsr_jax.surveying.merging import merge_records
from tsr_jax.surveying.results import SurveyedSign, TrackRecord

ORIGIN = GeoPosition(48, 179.99995)  # at the antimeridian


def build_record(east, north, recording="a", span=(0, 2), offset=4.0, variance=0.1, **fields):
    latitude, longitude, _ = offset_position(ORIGIN, east, north)
    fields = {"direction": 180.0, "class_id": 1, "box": (0, 0, 50, 50)} | fields
    constant = {"name": "", "meaning": None, "code": None, "confidence": 1, "frame": 0, "time": 0}
    sign = SurveyedSign(
        recording, sightings=1, latitude=latitude, longitude=longitude, **constant, **fields
    )
    covariance = (variance, 0), (0, variance)
    return TrackRecord(sign, recording, span, (1280, 720), "", (), covariance, 1.3, offset)


def build_laps(lap_count, is_one_video):
    """Equal signs: twins across the road, in a row with 15 m between them."""
    records = []
    for lap, (east, north) in enumerate(np.random.default_rng(0).normal(0, 3, (lap_count, 2))):
        for row, side in np.ndindex(5, 2):
            start, offset = 1.5 * row + 200 * lap * is_one_video, (-4, 4)[side]
            recording = "a" if is_one_video else str(lap)
            records.append(
                build_record(east + offset, north + 15 * row, recording, (start, start + 1), offset)
            )
    return records


@pytest.mark.parametrize(("lap_count", "is_one_video"), [(1000, False), (100, True)])
def test_noisy_laps_merge_with_linear_work(monkeypatch, lap_count, is_one_video):
    calls, compute_cost = [], merging._Cluster.compute_cost
    monkeypatch.setattr(
        merging._Cluster, "compute_cost", lambda *a: calls.append(0) or compute_cost(*a)
    )
    merged = merge_records(build_laps(lap_count, is_one_video))
    assert [record.sign.sightings for record in merged] == [lap_count] * 10
    assert len(calls) < 300 * lap_count
    assert compute_distance(merged[0].sign.position, offset_position(ORIGIN, -4, 0)) < 1


@pytest.mark.parametrize(
    ("second", "count"),
    [
        ({"east": 2, "north": 5, "recording": "b"}, 1),
        ({"east": 0, "north": 25, "recording": "b"}, 2),
        ({"east": 0, "north": 0, "recording": "b", "direction": 0.0}, 2),
        ({"east": 0, "north": 0, "recording": "b", "class_id": 2}, 2),
        ({"east": -8, "north": 0, "recording": "b", "offset": -4.0}, 2),
        ({"east": 0, "north": 0, "recording": "b", "offset": 7.5}, 1),  # from another lane
        ({"east": 0, "north": 1, "span": (3, 4)}, 1),  # a fragment of the track
        ({"east": 0, "north": 1, "span": (1, 4)}, 2),  # visible at the same time
        ({"east": 0, "north": 8, "span": (3, 4)}, 2),  # the next sign in the same pass
    ],
)
def test_which_records_are_one_sign(second, count):
    assert len(merge_records([build_record(0, 0), build_record(**second)])) == count


@pytest.mark.parametrize(("camera_north", "count"), [(-10, 1), (10, 2)])
def test_views_from_one_side_merge_despite_their_directions(camera_north, count):
    def build_view(north, **fields):
        latitude, longitude, _ = offset_position(ORIGIN, 3, north)
        return build_record(0, 0, camera_latitude=latitude, camera_longitude=longitude, **fields)

    records = [build_view(-15), build_view(camera_north, recording="b", direction=90.0)]
    assert len(merge_records(records)) == count


def test_a_merged_sign_has_the_precise_position_the_usual_value_and_all_dates():
    records = [
        build_record(0, 0, "a", value=3.5, first_seen="2024-05-03T12:00:00Z"),
        build_record(0, 9, "b", variance=100, value=3.8, box=(0, 0, 99, 99)),
        build_record(0, 0, "c", value=3.5, first_seen="2024-05-03T11:00:00Z"),
    ]
    (merged,) = merge_records(records)
    assert (merged.sign.value, merged.sign.first_seen) == (3.5, "2024-05-03T11:00:00Z")
    assert compute_distance(merged.sign.position, ORIGIN) < 0.2 < 2 < merged.sign.position_error < 5
    assert merged.passes == tuple(records)
