"""The time zone, country and magnetic declination of a position, computed offline."""

from datetime import datetime
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo


def get_time_zone(latitude: float, longitude: float) -> ZoneInfo:
    """The IANA time zone. At sea, it is the nautical zone of that longitude."""
    import tzfpy

    return ZoneInfo(tzfpy.get_tz(longitude, latitude) or "UTC")


def get_country(latitude: float, longitude: float) -> str | None:
    """The ISO 3166-1 alpha-2 code of the time zone's country, or None at sea."""
    zone = get_time_zone(latitude, longitude).key
    # The one zone that spans two countries. Laos lies between its parts.
    if zone == "Asia/Bangkok" and longitude > (102 if latitude > 18.6 else 105.7):
        return "VN"
    return _load_zone_countries().get(zone)


def compute_declination(latitude: float, longitude: float, date: datetime | None) -> float:
    """Degrees to add to a magnetic heading to get a true one, by the World Magnetic Model."""
    from pygeomag import GeoMag

    year = min(max(date.year + date.month / 12 if date else 2025, 2010), 2029.9)
    model = GeoMag(base_year=int(year))
    return model.calculate(latitude, longitude, 0, year, allow_date_outside_lifespan=True).d


@cache
def _load_zone_countries() -> dict[str, str]:
    table = resources.files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8")
    rows = [line.split("\t") for line in table.splitlines() if not line.startswith("#")]
    return {row[2]: row[0] for row in rows}
