"""Usage: tsr predict [FLAGS] FILE_OR_DIR...

Classifies the sign in each image and reads its value. Directories are searched recursively. If a
file cannot be read, the others are processed and the exit status is 1.

Example: tsr predict --top_k=3 --format=csv my_images > signs.csv
"""

from dataclasses import dataclass, fields

import tsr_jax
from tsr_jax.cli import options, output
from tsr_jax.config import Section, define_setting


@dataclass(frozen=True)
class Options(Section):
    checkpoint: str = options.define_checkpoint_flag()
    network: str = options.define_network_flag()
    signs: str = options.define_signs_flag()
    top_k: int = define_setting(5, "How many classes to list.", within=(1, 100_000))
    locate: bool | None = define_setting(
        None, "Locate the sign in the image first. On for bundled and taught models."
    )
    format: str = options.define_format_flag()


FLAGS = fields(Options)


def run(flags: list[str], arguments: list[str]) -> int:
    settings = options.read_options(Options, flags)
    options.reject_positional_model(settings.checkpoint, arguments)
    # Only validates. The classifier expands directories itself, as it prefetches no iterator.
    options.find_input_images("predict", arguments)
    classifier = tsr_jax.load(
        settings.checkpoint or None, signs=settings.signs or None, network=settings.network
    )
    ranks = range(1, min(settings.top_k, len(classifier.expected_ids)) + 1)
    rank_columns = [f"top{rank}_{key}" for rank in ranks for key in _RANKED_KEYS]

    def format_rows(record: output.Record) -> list[output.Record]:
        cells = (entry[key] for entry in record["top"] for key in _RANKED_KEYS)
        return [
            output.build_sign_row(record["path"], record)
            | dict(zip(rank_columns, cells, strict=True))
        ]

    return output.print_records(
        (
            result.as_dict()
            for result in classifier.stream(arguments, settings.top_k, settings.locate)
        ),
        settings.format,
        columns=[*output.SIGN_COLUMNS, *rank_columns],
        format_rows=format_rows,
        format_text=_format_text,
    )


_RANKED_KEYS = ("class_id", "name", "probability", "meaning", "code")


def _format_text(record: output.Record) -> str:
    from tsr_jax.inference.predictions import append_value

    lines = [output.format_class_line(entry["probability"], entry) for entry in record["top"]]
    if record["class_id"] is None:
        lines.insert(0, "  Unknown. The nearest classes are:")
    else:
        name = append_value(record["name"], record["value"], record["unit"])
        is_top_class = record["class_id"] == record["top"][0]["class_id"]
        lines[:is_top_class] = [
            output.format_class_line(record["confidence"], {**record, "name": name})
        ]
    return "\n".join(lines)
