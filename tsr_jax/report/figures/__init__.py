"""Every figure of the report, as a function of a `Study`.

Each result shows itself in a notebook and has `savefig(path)`. Charts are matplotlib figures.
"""

from collections.abc import Callable

from tsr_jax.report.chart import Chart
from tsr_jax.report.figures.data import class_examples, class_sizes, exposure_extremes, label_order
from tsr_jax.report.figures.errors import (
    class_scores,
    confident_mistakes,
    confused_pairs,
    confusion_matrix,
    every_mistake,
    recall_by_class_size,
)
from tsr_jax.report.figures.network import (
    augmentation,
    feature_maps,
    preprocessing,
    saliency_map,
    top_five,
)
from tsr_jax.report.figures.training import (
    accuracy_by_epoch,
    accuracy_by_share,
    loss_by_epoch,
    reliability_diagram,
)
from tsr_jax.report.gallery import Gallery
from tsr_jax.report.study import Study

Figure = Chart | Gallery

# Ordered by what they wait for: nothing, the predictions, and two more compiled functions.
DATA_FIGURES: tuple[Callable[[Study], Figure | None], ...] = (
    *(class_sizes, label_order, class_examples, exposure_extremes),
    *(loss_by_epoch, accuracy_by_epoch),
)
MODEL_FIGURES: tuple[Callable[[Study], Figure | None], ...] = (
    *(class_scores, recall_by_class_size, confusion_matrix, confused_pairs, confident_mistakes),
    *(every_mistake, reliability_diagram, accuracy_by_share),
    *(preprocessing, top_five, feature_maps, saliency_map, augmentation),
)
