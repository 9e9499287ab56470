"""Figures of what the network is shown, and of what it makes of one image."""

import numpy as np
from PIL import Image

from tsr_jax import drawing
from tsr_jax.report import activations
from tsr_jax.report.gallery import (
    Cell,
    Gallery,
    Strip,
    apply_colormap,
    create_cell,
    draw_bars,
    stretch_contrast,
    tile_feature_maps,
)
from tsr_jax.report.saliency import compute_saliency
from tsr_jax.report.study import STRIP_LENGTH, Study

MAX_FEATURE_MAPS = 256
MAX_LAYERS = 24  # of a deeper network, evenly spaced ones


def preprocessing(study: Study) -> Gallery:
    """Training images from dark to bright: original, gray, normalised, and zoomed."""
    images = study.example_split.images[_sample_by_brightness(study)]
    config, outputs = study.model.config, [study.extract_activations(image) for image in images]
    strips = [
        Strip("Original", [create_cell(image) for image in images]),
        Strip("Gray", [Cell(Image.fromarray(image).convert("L")) for image in images]),
        Strip(
            "Normalised",
            [
                create_cell(activations.convert_for_display(output.preprocessed, config))
                for output in outputs
            ],
        ),
    ]
    if not np.array_equal(outputs[0].transformed, outputs[0].preprocessed):
        strips.append(
            Strip(
                "Zoomed",
                [
                    create_cell(activations.convert_for_display(p.transformed, config))
                    for p in outputs
                ],
            )
        )
    return Gallery(strips)


def augmentation(study: Study) -> Gallery:
    """Training images without and with noise, and as the recipe augments them."""
    present = np.flatnonzero(study.example_class_sizes)
    labels = np.tile(present[np.arange(STRIP_LENGTH) * len(present) // STRIP_LENGTH], 3)
    images = np.concatenate([study.select_examples(label, 1) for label in labels.tolist()])
    augmented, noisy = study.augment(images, labels)
    strips = [
        Strip("Without noise", [create_cell(image) for image in images[:STRIP_LENGTH]]),
        Strip("With noise", [create_cell(image) for image in noisy[:STRIP_LENGTH]]),
    ]
    if not np.array_equal(augmented, images):
        strips.append(
            Strip("Augmented, three times each", [create_cell(image) for image in augmented])
        )
    if study.model.config.augment.drawn_share and study.model.classes.is_gtsrb:
        drawn = drawing.draw_signs(labels[:STRIP_LENGTH], study.classifier.input_size, seed=0)
        strips.append(Strip("Drawn signs, mixed in", [create_cell(image) for image in drawn]))
    return Gallery(strips, cell_width=112)


def feature_maps(study: Study, image: np.ndarray | None = None) -> Gallery | None:
    """Every convolution's output for a uint8 image of the input size, or the study's first."""
    strips, layers = (
        [],
        study.extract_activations(study.first_image if image is None else image).layers,
    )
    convolutions = [layer for layer in layers if layer.is_convolution]
    for layer in convolutions[:: 1 + (len(convolutions) - 1) // MAX_LAYERS or 1]:
        if layer.output is not None:
            height, width, count = layer.output.shape
            title = f"{layer.name}: {count} maps of {height}\N{MULTIPLICATION SIGN}{width}"
            if count > MAX_FEATURE_MAPS:
                title += f" (the first {MAX_FEATURE_MAPS})"
            strips.append(
                Strip(title, [Cell(tile_feature_maps(layer.output[..., :MAX_FEATURE_MAPS]))])
            )
    return Gallery(strips, cell_width=720) if strips else None


def saliency_map(study: Study, image: np.ndarray | None = None) -> Gallery:
    """The regions that the prediction depends on, for an image as `feature_maps` takes it."""
    image = study.first_image if image is None else image
    size = (128, 128)
    drops = compute_saliency(study.compute_logits, study.classifier.decision_rule, image)
    drop = Image.fromarray(drops.astype(np.float32))
    levels = stretch_contrast(
        np.maximum(np.asarray(drop.resize(size, Image.Resampling.BICUBIC)), 0)
    )
    heatmap = apply_colormap(levels, "inferno")
    gray = Image.fromarray(stretch_contrast(image.astype(np.float32))).convert("L")
    background = gray.resize(size, Image.Resampling.BICUBIC).convert("RGB")
    cells = [
        create_cell(image, "Image"),
        create_cell(study.get_network_input(image), "Network input"),
        Cell(heatmap, "Saliency"),
        Cell(Image.blend(background, heatmap.convert("RGB"), 0.6), "Overlay"),
    ]
    return Gallery([Strip("", cells)], cell_width=192)


def top_five(study: Study, limit: int = 24) -> Gallery:
    """The first images, each beside what the network saw and its most probable classes."""
    strips = []
    for sample in study.samples[:limit]:
        network_input = study.get_network_input(sample.load_pixels(study.classifier.input_size))
        top = [(candidate.name, candidate.probability) for candidate in sample.prediction.top]
        cells = [
            Cell(sample.load_thumbnail()),
            create_cell(network_input),
            Cell(draw_bars(top, 192)),
        ]
        strips.append(Strip(f"{sample.name}: {sample.prediction.name}", cells))
    return Gallery(strips, cell_width=192)


def _sample_by_brightness(study: Study) -> np.ndarray:
    order = np.argsort(study.brightness, kind="stable")
    return order[(np.linspace(0.03, 0.97, STRIP_LENGTH) * len(order)).astype(int)]
