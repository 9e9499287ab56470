"""Traffic-sign recognition in JAX and Flax. Importing the package loads nothing heavy."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable

    from tsr_jax.inference.classifier import Classifier
    from tsr_jax.inference.detector import Detector
    from tsr_jax.signs.selection import Signs
    from tsr_jax.storage.model_files import ModelSource
    from tsr_jax.surveying.job import PathLike
    from tsr_jax.surveying.live import LiveTracker
    from tsr_jax.surveying.results import Survey

__version__ = "0.3.0"

# Otherwise ONNX Runtime, once imported, stores a device id and uploads events.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def load(checkpoint: ModelSource = None, *, signs: Signs = None, network: Any = None) -> Classifier:
    """The classifier in a run directory or an .npz file, or by default the bundled one.

    `signs` says which signs to expect: "gtsrb", a country such as "DE", or a file that lists them.
    A run that was trained with your own `network` needs it again: "FILE.py:Name", or the class.
    """
    from tsr_jax.inference.classifier import Classifier
    from tsr_jax.storage import model_files

    model = model_files.read_model(checkpoint, network=network)
    locate = model_files.is_bundled(checkpoint) or model.is_taught
    return Classifier(model, locate=locate, signs=signs)


def teach(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    checkpoint: ModelSource = None,
    alone: bool = False,
    network: Any = None,
) -> Classifier:
    """A classifier that knows a sign from each file of `folder`, and from each directory in it.

    They join the classes of `checkpoint`, by default the bundled ones, or `alone` replace them.
    `output` is an .npz file to save it in.
    """
    from tsr_jax.inference.few_shot.job import teach_directory

    file = None if output is None else Path(output).expanduser()
    return teach_directory(Path(folder).expanduser(), file, checkpoint, alone, network)


def load_detector(
    checkpoint: ModelSource = None,
    classifier: ModelSource = None,
    *,
    signs: Signs = None,
    network: Any = None,
) -> Detector:
    """A detector and the classifier that names its signs; by default the bundled ones.

    A `boxes` run is both. Any other `checkpoint` stands in for the bundled model of its kind.
    """
    from tsr_jax.inference.classifier import Classifier
    from tsr_jax.inference.detector import Detector
    from tsr_jax.storage import model_files

    model = model_files.read_stored_model(checkpoint, model_files.DETECTOR)
    if model.config.model.task == "detect" or not model_files.is_bundled(classifier):
        return Detector(model.proposer or model, load(classifier, signs=signs, network=network))
    own = Classifier(model_files.attach_network(model, network, checkpoint), signs=signs)
    return Detector(model.proposer or model_files.read_model_file(model_files.DETECTOR), own)


def load_tracker(
    checkpoint: ModelSource = None,
    classifier: ModelSource = None,
    *,
    signs: Signs = None,
    network: Any = None,
    threshold: float | None = None,
    unknown: bool = False,
) -> LiveTracker:
    """A tracker for live frames, whose `update(frame, time)` returns each sign once, when passed.

    The parameters are those of `load_detector` and `Detector.detect`.
    """
    from tsr_jax.surveying.live import LiveTracker

    detector = load_detector(checkpoint, classifier, signs=signs, network=network)
    return LiveTracker(detector, threshold, unknown)


def survey(
    paths: PathLike | Iterable[PathLike],
    checkpoint: ModelSource = None,
    classifier: ModelSource = None,
    *,
    signs: Signs = None,
    network: Any = None,
    **settings: Any,
) -> Survey:
    """Each physical sign in videos, photos and their directories, once, as `tsr survey` lists them.

    `settings` are that command's flags: `gpx`, `clock_offset`, `start_time`, `frame_interval`,
    `field_of_view`, `camera_yaw`, `mirrored`, `threshold`, `unknown`, `save_dir`, `previous`,
    `osm`, `edits` and `ray_address`. A file that cannot be read stops nothing: it is logged, and
    named in the result's `failures`.
    """
    from tsr_jax.surveying.job import Job, Settings

    job = Job(paths, Settings(**settings))
    return job.run(load_detector(checkpoint, classifier, signs=signs, network=network))
