"""Writes GPS data into MP4 files and sidecars, in the layouts that cameras use.

Every writer takes a video and fixes. A fix is seconds after START, latitude and longitude, and has
a latitude of None where the receiver had no fix. Writers store one fix per second of video.
"""

import struct
from datetime import timedelta

from drives import START

T0 = START.timestamp()


def make_box(kind, *parts):
    payload = b"".join(parts)
    return struct.pack(">I4s", 8 + len(payload), kind) + payload


def extend_mp4(path, media=b"", make_children=lambda offset: b"", trailer=b""):
    """Add an mdat box, and children of moov that may refer to the offset of its payload."""
    data = path.read_bytes()
    start = data.rindex(b"moov") - 4
    moov = make_box(b"moov", data[start + 8 :], make_children(start + 8))
    path.write_bytes(data[:start] + make_box(b"mdat", media) + moov + trailer)


def add_track(path, handler, sample_format, samples):
    def make_table(kind, *values):
        return make_box(kind, struct.pack(f">4x{len(values)}I", *values))

    def make_track(offset):
        count = len(samples)
        tables = make_box(
            b"stbl",
            make_box(b"stsd", struct.pack(">4xI", 1), make_box(sample_format, bytes(7), b"\1")),
            make_table(b"stts", 1, count, 1000),
            make_table(b"stsc", 1, 1, count, 1),
            make_table(b"stsz", 0, count, *map(len, samples)),
            make_table(b"stco", 1, offset),
        )
        header = make_table(b"mdhd", 0, 0, 1000, 1000 * count, 0)
        media = header, make_box(b"hdlr", bytes(8), handler, bytes(13)), make_box(b"minf", tables)
        return make_box(b"trak", make_table(b"tkhd", 0, 0, 2, *[0] * 17), make_box(b"mdia", *media))

    extend_mp4(path, b"".join(samples), make_track)


def add_blocks(path, payloads):
    blocks = [make_box(b"free", b"GPS ", payload.ljust(500, b"\0")) for payload in payloads]

    def make_index(offset):
        entries = (struct.pack(">2I", offset + 512 * index, 512) for index in range(len(blocks)))
        return make_box(b"gps ", struct.pack(">2I", 0x101, len(blocks)), *entries)

    extend_mp4(path, b"".join(blocks), make_index)


def make_field(key, type_code, value, count=1):
    header = struct.pack(">4scBH", key, type_code, len(value) // count, count)
    return header + value + bytes(-len(value) % 4)


def make_container(key, *fields):
    payload = b"".join(fields)
    return make_field(key, b"\0", payload, len(payload))


def get_time(seconds):
    return START + timedelta(seconds=seconds)


def to_degrees_minutes(degrees):
    whole, fraction = divmod(abs(degrees or 0), 1)
    return 100 * whole + 60 * fraction


def get_hemispheres(latitude, longitude):
    return "NS"[(latitude or 0) < 0], "EW"[longitude < 0]


def make_rmc(seconds, latitude, longitude):
    north, east = get_hemispheres(latitude, longitude)
    return (
        f"GPRMC,{get_time(seconds):%H%M%S}.00,{'V' if latitude is None else 'A'},"
        f"{to_degrees_minutes(latitude):010.5f},{north},{to_degrees_minutes(longitude):011.5f},"
        f"{east},19.4,0.0,{get_time(seconds):%d%m%y},,,A*00\r\n"
    ).encode()


def write_gps5(path, fixes):
    def make_sample(seconds, latitude, longitude):
        values = round((latitude or 1) * 1e7), round(longitude * 1e7), 0, 0, 0
        return (
            make_field(b"GPSF", b"L", struct.pack(">I", 3 if latitude else 0)),
            make_field(b"GPSU", b"U", f"{get_time(seconds):%y%m%d%H%M%S}.000".encode()),
            make_field(b"SCAL", b"l", struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100), 5),
            make_field(b"GPS5", b"l", struct.pack(">5i", *values)),
        )

    samples = [make_container(b"DEVC", make_container(b"STRM", *make_sample(*f))) for f in fixes]
    add_track(path, b"meta", b"gpmd", samples)


def write_gps9(path, fixes):
    def make_sample(seconds, latitude, longitude):
        days, milliseconds = divmod(round((T0 + seconds - 946_684_800) * 1000), 86_400_000)
        values = round((latitude or 1) * 1e7), round(longitude * 1e7), 0, 0, 0, days, milliseconds
        scales = 10**7, 10**7, 1000, 1000, 100, 1, 1000, 100, 1
        return (
            make_field(b"TYPE", b"c", b"lllllllSS"),
            make_field(b"SCAL", b"l", struct.pack(">9i", *scales), 9),
            make_field(b"GPS9", b"?", struct.pack(">7i2H", *values, 150, 3 if latitude else 0)),
        )

    samples = [make_container(b"DEVC", make_container(b"STRM", *make_sample(*f))) for f in fixes]
    add_track(path, b"meta", b"gpmd", samples)


def write_camm(path, fixes, epoch=315_964_800 - 18):
    samples = [
        struct.pack(
            "<2xHdi2d28x", 6, T0 + t - epoch, 3 if latitude else 0, latitude or 1, longitude
        )
        for t, latitude, longitude in fixes
    ]
    add_track(path, b"camm", b"camm", samples)


def write_camm_unix(path, fixes):
    write_camm(path, fixes, epoch=0)


def make_viofo_record(seconds, latitude, longitude):
    """Its clock is in local time, UTC+2."""
    time = get_time(seconds + 7200)
    status = ("V" if latitude is None else "A") + "".join(get_hemispheres(latitude, longitude))
    date = time.hour, time.minute, time.second, time.year - 2000, time.month, time.day
    position = to_degrees_minutes(latitude), to_degrees_minutes(longitude)
    return struct.pack("<6I3sx4f", *date, status.encode(), *position, 19.4, 0)


def write_viofo(path, fixes):
    add_blocks(path, [b"\xf0\3\0\0" + make_viofo_record(*fix) for fix in fixes])


def write_vantrue(path, fixes):
    add_blocks(path, [bytes(88) + b"$" + make_rmc(*fix) for fix in fixes])


def write_vantrue_n2s(path, fixes):
    def split_angle(degrees):
        minutes, hundredths = divmod(round(abs(degrees or 0) * 360_000), 6000)
        return *divmod(minutes, 60), hundredths

    def make_sample(seconds, latitude, longitude):
        north, east = get_hemispheres(latitude, longitude)
        status = f"{'A' if latitude else 'V'}{east}{north}".encode()
        values = *get_time(seconds + 7200).timetuple()[:6], status
        body = struct.pack(
            "<H5B17x3s2BxH2BH", *values, *split_angle(longitude), *split_angle(latitude)
        )
        return (b"FMAS" + bytes(68) + b"OFNIMMASSAMM" + bytes(12) + body).ljust(276, b"\0")

    add_track(path, b"meta", b"gpmd", [make_sample(*fix) for fix in fixes])


def write_70mai(path, fixes):
    def make_payload(_, latitude, longitude):
        values = (
            round(to_degrees_minutes(x) * 1e5) * (-1 if x < 0 else 1)
            for x in (latitude or 0, longitude)
        )
        header = bytes.fromhex("ed0100000300ed010000000f000070080000")
        return header + struct.pack("<c2i12x2s", b"A" if latitude else b"V", *values, b"VV")

    add_blocks(path, [make_payload(*fix) for fix in fixes])


def write_70mai_log(path, fixes):
    lines = [
        f"{T0 + t - 8 * 3600:.0f},{'A' if y else 'V'},{y or 0:.6f},{x:.6f},"
        f"0,0,0,0,0,{path.name},0,0,0"
        for t, y, x in fixes
    ]
    path.with_name("GPSData000001.txt").write_text("\n".join(["$V02", *lines]))


def make_blackvue_log(fixes):
    return b"".join(b"[%d]$%s\n" % ((T0 + 7200 + fix[0]) * 1000, make_rmc(*fix)) for fix in fixes)


def write_blackvue(path, fixes):
    extend_mp4(path, trailer=make_box(b"free", make_box(b"gps ", make_blackvue_log(fixes))))


def write_blackvue_log(path, fixes):
    path.with_suffix(".gps").write_bytes(make_blackvue_log(fixes))


def to_semicircles(latitude, longitude):
    return [
        round(degrees * 2**31 / 180) if latitude else -(2**31) for degrees in (latitude, longitude)
    ]


def write_garmin(path, fixes):
    records = (
        struct.pack(">IH6x2i", round(T0 + t + 2_082_844_800), 22, *to_semicircles(*position))
        for t, *position in fixes
    )
    box = make_box(b"uuid", bytes.fromhex("9b630f8d637440ec8204bc5ff5091728"), bytes(17), *records)
    extend_mp4(path, make_children=lambda offset: box)


def write_garmin_pndm(path, fixes):
    samples = [struct.pack(">4s4xH2x2i", b"PNDM", 22, *to_semicircles(*fix[1:])) for fix in fixes]
    add_track(path, b"text", b"text", samples)


def write_nextbase(path, fixes):
    add_track(path, b"text", b"text", [b"\1 " + bytes(30) + b"$" + make_rmc(*fix) for fix in fixes])


def write_thinkware(path, fixes):
    cues = [b"gsensori,4,512,5,-3,8;" + make_rmc(*fix) + b";CAR,0" for fix in fixes]
    add_track(path, b"text", b"tx3g", [len(cue).to_bytes(2) + cue for cue in cues])


def write_nmea(path, fixes):
    path.with_suffix(".NMEA").write_bytes(b"".join(b"$" + make_rmc(*fix) for fix in fixes))


def write_srt(path, fixes):
    cues = [
        f"{index + 1}\n00:00:{index:02},000 --> 00:00:{index + 1:02},000\n"
        f"{get_time(t + 7200):%Y-%m-%d %H:%M:%S}.000\n"
        f"[latitude: {y or 0:.6f}] [longitude: {x if y else 0:.6f}]\n"
        for index, (t, y, x) in enumerate(fixes)
    ]
    path.with_suffix(".SRT").write_text("\n".join(cues))


def write_fit(path, fixes):
    definition = struct.pack("<BxBHB9B", 0x40, 0, 20, 3, 253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85)
    body = definition + b"".join(
        struct.pack("<xI2i", round(T0 + t - 631_065_600), *to_semicircles(y, x))
        for t, y, x in fixes
        if y
    )
    path.with_suffix(".fit").write_bytes(
        struct.pack("<BBHI4s", 12, 16, 100, len(body), b".FIT") + body + bytes(2)
    )


WRITERS = [
    write_gps5, write_gps9, write_camm, write_camm_unix, write_viofo, write_vantrue,
    write_vantrue_n2s, write_70mai, write_70mai_log, write_blackvue, write_blackvue_log,
    write_garmin, write_garmin_pndm, write_nextbase, write_thinkware, write_nmea, write_srt,
    write_fit,
]  # fmt: skip
