"""Random text for rendered signs and plates."""

import random
import string
from typing import NamedTuple


class Span(NamedTuple):
    """A run of glyphs. Sizes are in cap heights."""

    text: str
    scale: float = 1.0
    elevation: float = 0.0  # of the baseline
    label: str | None = None  # the expected transcription, if it differs from `text`
    overlap: float = 0.0  # fraction of its width that the next span covers


type Line = list[Span]

_VOCABULARY = """
Anlieger frei Lieferverkehr Radfahrer Bewohner mit Parkausweis werktags Nässe bei Ende Anfang
Einsatzfahrzeuge Linienverkehr Land- und forstwirtschaftlicher Verkehr Schule Lärmschutz Ausfahrt
Straßenschäden Ölspur Rollsplitt Parkschein Vorfahrt geändert auf dem Seitenstreifen ausgenommen
Anrainer Zubringerdienst gestattet Baustelle Gefahr Taxi TAXI Mofas Mo-Fr Mo-Sa Sa So Std. Zone
ZONE zona ZONA STOP sauf riverains livraisons RAPPEL Rappel Cédez le passage vélos bus desserte
locale véhicules autorisés service interdit sortie camions verglas fréquent par temps de pluie
école eccetto residenti autorizzati mezzi di soccorso carico e scarico feriali festivi dalle alle
ore rimozione forzata passo carrabile in caso nebbia neve serie dosso rialzato lunedì martedì
uitgezonderd fietsers bestemmingsverkeer plaatselijk verkeer excepté circulation herhaling except
Except for access cycles buses loading only permit holders Mon-Fri Mon-Sat at any time ahead AHEAD
End ALL WAY NEXT MILES FEET SPEED LIMIT WHEN FLASHING SCHOOL GIVE WEIGHT TONS excepto exceto carga
y descarga vehículos autorizados salvo Nie dotyczy mieszkańców pojazdów Koniec razen za dovoljeno
lokalni promet stanovalce vozila šola območje mimo zásobování vjezd kivéve célforgalom Gäller ej
fordon Ei koske undtaget kørsel tilladt Gjelder ikke på Cấm xe tải khách trừ buýt đi chậm đường
"""
WORDS = _VOCABULARY.split()
OTHER_SCRIPTS = (
    "禁止通行车辆除外限速时间公交前方学校区域大型自転この先日曜休を",
    "БГДЖЗИЛПФЦЧШЩЫЭЮЯбвгджзилмнптфцчшыя",
    "ΓΔΘΛΞΠΣΦΨΩαδεζηθλμξπσφω",
    "กขคงจชดตถทนบปผพฟมยรลวสหอ",
)
ACCENTED = "ÄÖÜäöüßéèàåčšžÉÈÀČŠŽáíóúñçêôõãøłężśőơưạếộ"


def sample_number(rng: random.Random, quantity: str) -> str:
    """A number as it is printed for `quantity`, sometimes with arbitrary digits."""
    if rng.random() < 0.15:
        return str(rng.randrange(1, 10 ** rng.choice((1, 2, 2, 3))))
    separator = rng.choice(".,")
    match quantity:
        case "speed":
            return str(rng.choice((rng.randrange(10, 150, 10), rng.randrange(5, 100, 5))))
        case "height" | "width":
            decimals = rng.choice(
                ("", "0", "5", *(str(rng.randrange(10)),) * 3, f"{rng.randrange(20) * 5:02}")
            )
            return str(rng.choice((1, 2, 2, 3, 3, 4, 4, 5, 6))) + (
                decimals and separator + decimals
            )
        case "distance":
            return str(rng.randrange(1, 20) * rng.choice((5, 10, 50, 50)))
    if quantity != "gradient" and rng.random() < 0.35:
        return f"{rng.randrange(13)}{separator}{rng.choice((5, rng.randrange(10)))}"
    return str(rng.randrange(1, rng.choice((20, 20, 61))))


def sample_value(rng: random.Random, quantity: str) -> Line:
    """A number and its unit, in one of the national notations."""
    number, small = (
        sample_number(rng, quantity),
        rng.choice((rng.uniform(0.5, 0.8), rng.uniform(0.5, 1), 1)),
    )
    if quantity == "speed":
        return [Span(number)]
    if quantity in ("height", "width", "length") and rng.random() < 0.15:
        feet, inches = rng.randrange(6, 18), rng.randrange(12)
        return [Span(f"{feet}'{rng.choice(('-', '-', ' ', ''))}{inches}\"")]
    unit = {"gradient": "%", "weight": rng.choice("ttttT"), "axle_load": "t"}.get(quantity, "m")
    if quantity == "distance" and rng.random() < 0.4:
        unit = rng.choice(
            ("km", "km", "km", "Km", "Km", "KM", "M", "m.", "yds", "yards", "ft", "FT", "miles")
        )
        number = sample_number(rng, "length") if unit[0] in "kK" or unit == "miles" else number
    whole, _, decimals = number.replace(".", ",").partition(",")
    style = rng.random() if decimals and unit in ("m", "t") else 1
    if style < 0.15:
        return format_stacked_value(rng, whole, decimals, unit)
    if style < 0.22:
        return [
            Span(whole),
            Span(unit, small),
            Span(rng.choice((",", "")) + decimals, rng.uniform(0.6, 1)),
        ]
    if style < 0.4:
        size = rng.uniform(0.55, 0.8)
        raised = Span(decimals, size, 1 - size, "," + decimals)
        fraction = raised if style < 0.27 else Span(number[len(whole) :], size)
        return [Span(whole), fraction, Span(unit, small)]
    space = " " if rng.random() < (0.6 if quantity == "distance" else 0.2) else ""
    if quantity == "distance":
        small = rng.choice((small, 1))
    return [Span(number), Span(space + unit, small)]


def format_stacked_value(rng: random.Random, whole: str, decimals: str, unit: str) -> Line:
    """Italy's notation: the unit stands above the small decimals."""
    size = rng.uniform(0.36, 0.6)
    unit_span = Span(unit, size, rng.uniform(0.9, 1.1) - size, overlap=rng.uniform(0.5, 1))
    return [Span(whole), unit_span, Span("," + decimals, size * rng.uniform(0.9, 1.2))]


def sample_time(rng: random.Random) -> Line:
    """A range of hours, such as `7-18 h`, `8.00 - 20.00` or `(9-15)`."""
    separator, style = rng.choice(":.:.,h"), rng.random()
    line = []
    for suffix in rng.choice(("-", " - ")), rng.choice(("", "", "h", " h")):
        hour, minutes = (
            f"{rng.randrange(25):0{rng.choice((1, 1, 2))}}",
            rng.choice(("00", "30", "15", "45")),
        )
        line.append(Span(hour))
        if style < 0.45:
            line.append(Span(separator + minutes, 0.7 if style < 0.1 else 1))
        elif style < 0.55:
            line.append(Span(minutes, 0.6, 0.4, ":" + minutes))
        line.append(Span(suffix))
    return [Span("("), *line, Span(")")] if rng.random() < 0.08 else line


def sample_words(rng: random.Random) -> Line:
    """One to three real or random words."""
    words: list[str] = []
    for _ in range(rng.choice((1, 1, 2, 2, 3))):
        word = rng.choice(WORDS)
        if (style := rng.random()) < 0.35:  # letters at their natural frequencies
            word = "".join(
                rng.choice(rng.choice(WORDS)) for _ in range(rng.randrange(2, 10))
            ).lower()
        elif style < 0.5:
            pool = string.ascii_lowercase * 2 + string.digits + ACCENTED + ".,-/()"
            word = "".join(rng.choices(pool, k=rng.randrange(1, 8)))
        if len(" ".join([*words, word])) <= 18 or not words:
            words.append(word)
    text = " ".join(words)
    return [Span(rng.choice((text, text, text.capitalize(), text.upper())))]


def sample_plate_line(rng: random.Random) -> Line:
    """A line of a plate with text."""
    if (style := rng.random()) < 0.55:
        return sample_words(rng)
    if style < 0.75:
        return sample_time(rng)
    if style < 0.82:
        return [Span("".join(rng.choices(rng.choice(OTHER_SCRIPTS), k=rng.randrange(2, 8))))]
    if style < 0.86:
        return [Span(sample_number(rng, "speed") + rng.choice((" km/h", "km/h", " mph", " MPH")))]
    prefix = [Span(rng.choice(WORDS)[:6] + " ")] if rng.random() < 0.4 else []
    return prefix + sample_value(rng, rng.choice(("distance", "distance", "weight", "height")))
