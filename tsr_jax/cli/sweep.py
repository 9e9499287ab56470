"""Usage: tsr sweep FILE [--data_dir=DIR] [--workdir=DIR] [FLAGS]

Trains each variation in a TOML file with each seed, then prints a table and saves it with a
plot, by default in runs/sweep-FILE. Any flag of `train` changes the base recipe. Repeat the
command to resume after an interruption, or after adding to the file:

  recipe = "lenet"
  seeds = [0, 1, 2]
  [variations]
  "baseline" = {}
  "no dropout" = { dropout = 0 }

Example: tsr sweep dropout.toml --data_dir=GTSRB --epochs=10
"""

from tsr_jax import recipes
from tsr_jax.cli.options import reject_empty_data_dir
from tsr_jax.errors import UserError

FLAGS = [spec for spec in recipes.SETTINGS if spec.name not in ("seed", "report")]
COMMON_FLAGS = ("data_dir", "dataset", "epochs")


def run(arguments: list[str], positional: list[str]) -> int:
    if len(positional) != 1:
        raise UserError("Name one sweep file: tsr sweep FILE.toml. --help shows what it holds.")
    reject_empty_data_dir(arguments)

    from tsr_jax.sweep.plan import read_sweep

    sweep = read_sweep(positional[0], **recipes.read_values(arguments, FLAGS))

    from tsr_jax.sweep.runner import run_sweep
    from tsr_jax.sweep.summary import format_markdown

    if results := run_sweep(sweep):
        print(format_markdown(results))
    return 0
