"""`python -m tsr_jax.bundled RUN OUT.npz` packs a run's model into one file."""

import sys
from pathlib import Path

from tsr_jax.errors import UserError
from tsr_jax.storage.model_files import read_stored_model, write_model_file


def main(arguments: list[str]) -> None:
    if len(arguments) != 2 or not arguments[1].endswith(".npz"):
        sys.exit("Usage: python -m tsr_jax.bundled WORKDIR OUT.npz")
    output = Path(arguments[1])
    try:
        write_model_file(read_stored_model(arguments[0]), output)
    except UserError as error:
        sys.exit(str(error))
    print(f"{output}: {output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main(sys.argv[1:])
