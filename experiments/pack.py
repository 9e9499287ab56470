"""Writes the bundled classifier and detector from their runs, at the chosen operating point.

python experiments/pack.py CLASSIFIER_RUN DETECTOR_RUN VERIFIER_RUN BOARD_FINDER_RUN
"""

import argparse
import dataclasses

from tsr_jax.storage import model_files

# Chosen on the street sets of benchmarks/streets.py, less Indonesia. The trainer fits its
# temperature mostly on degraded synthetic images, which leaves real signs underconfident.
TEMPERATURE, THRESHOLD = 0.55, 0.7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs=4)
    models = map(model_files.read_stored_model, parser.parse_args().runs)
    classifier, detector, verifier, board_finder = models
    classifier = dataclasses.replace(classifier, temperature=TEMPERATURE, threshold=THRESHOLD)
    model_files.write_model_file(classifier, model_files.CLASSIFIER)
    detector = dataclasses.replace(detector, verifier=verifier, board_finder=board_finder)
    model_files.write_model_file(detector, model_files.DETECTOR)


if __name__ == "__main__":
    main()
