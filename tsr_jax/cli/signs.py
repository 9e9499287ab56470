"""Usage: tsr signs [--signs=DE] [WORD...]

Lists the signs that the bundled model knows, or those whose meaning, name or code holds every
WORD. With --format=csv the list is a file for --signs.

Example: tsr signs --signs=DE parking
"""

import json
import sys
from dataclasses import dataclass, fields

from tsr_jax.cli import options
from tsr_jax.cli.output import print_table
from tsr_jax.config import Section, define_setting
from tsr_jax.errors import UserError
from tsr_jax.io.csv_writer import create_csv_writer
from tsr_jax.signs.catalogue import get_catalogue_classes, load_catalogue
from tsr_jax.signs.codes import list_countries
from tsr_jax.signs.selection import select_signs
from tsr_jax.signs.values import format_name, get_speed_unit


@dataclass(frozen=True)
class Options(Section):
    signs: str = define_setting(
        "", "List only these: gtsrb, a country such as DE, or those in a file."
    )
    format: str = options.define_format_flag()


FLAGS = fields(Options)
COLUMNS = ("class_id", "name", "meaning", "code")


def run(flag_names: list[str], words: list[str]) -> int:
    settings = options.read_options(Options, flag_names)
    if not settings.signs and (country := next((w for w in words if w in list_countries()), None)):
        raise UserError(f"For a country's signs and codes, give --signs={country}.")
    selection = select_signs(settings.signs or None, get_catalogue_classes())
    unit = get_speed_unit(selection.country)
    rows = []
    for entry in (load_catalogue()[class_id] for class_id in selection.ids):
        name = (
            entry.name
            if selection.keeps_names
            else format_name(entry.name, entry.meaning, unit=unit)
        )
        rows.append((entry.id, name, entry.meaning, selection.codes[entry.id]))
    for word in words:
        rows = [row for row in rows if any(word.lower() in (t or "").lower() for t in row[1:])]
    if not rows:
        raise UserError(
            f"No sign matches '{' '.join(words)}'. Try fewer words; codes need --signs=COUNTRY."
        )
    if settings.format == "jsonl":
        for row in rows:
            print(json.dumps(dict(zip(COLUMNS, row, strict=True))))
    elif settings.format == "csv":
        create_csv_writer(sys.stdout).writerows([COLUMNS, *rows])
    else:
        header = COLUMNS if selection.country else COLUMNS[:-1]
        cells = ((*row[:-1], row[-1] or "-")[: len(header)] for row in rows)
        print_table(header, cells, text_columns=len(header))
    return 0
