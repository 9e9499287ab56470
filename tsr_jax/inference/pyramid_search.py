"""Runs the proposer over image pyramids: in tiles on a CPU, and in batches on an accelerator."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tsr_jax import backends
from tsr_jax.config import ModelConfig
from tsr_jax.core import tiles
from tsr_jax.models.trained import TrainedModel, Variables
from tsr_jax.runtime.compilation import CompiledFunction, get_core_executor

SIZE_MULTIPLE = 128  # frames are padded to it, so that similar sizes share a program
BATCH_SIZES = (1, 4, 16)
MAX_BATCH_PIXELS = 36_000_000

type Candidates = tuple[np.ndarray, np.ndarray]  # boxes [n, 4] in image pixels, and logits [n]


class TiledSearch:
    """Builds the pyramid on the host, and gives each core its own tiles."""

    batch_size = 1

    def __init__(self, model: TrainedModel, bfloat16: bool) -> None:
        self._forward = CompiledFunction(
            _build_forward, model.config.model, model.variables, bfloat16
        )

    def search(
        self, frames: Sequence[np.ndarray], min_logit: float, regions: np.ndarray | None = None
    ) -> list[Candidates]:
        """Return the cells above `min_logit` for each uint8 [height, width, 3].

        With `regions` [n, 4], the smallest signs need only be found within those boxes.
        """
        return [self._search_frame(frame, min_logit, regions) for frame in frames]

    def _search_frame(
        self, frame: np.ndarray, min_logit: float, regions: np.ndarray | None
    ) -> Candidates:
        shape, packed = tiles.plan_packing(*frame.shape[:2])
        self._forward.precompile(jax.ShapeDtypeStruct((1, *shape), np.uint8))  # for all threads
        map_tiles: Any = get_core_executor().map if len(packed) > 1 else map
        return search_tiles(frame, self._forward, min_logit, map_tiles, regions)


def search_tiles(
    frame: np.ndarray,
    forward: Callable[[np.ndarray], Any],
    min_logit: float,
    map_tiles: Callable[..., Any] = map,
    regions: np.ndarray | None = None,
) -> Candidates:
    """Return the cells of a frame's pyramid above `min_logit`.

    Args:
        frame: uint8 [height, width, 3].
        forward: The proposer, for a batch of one tile.
        min_logit: Cells up to this logit are dropped.
        map_tiles: May use threads, which then run while later levels are downsampled.
        regions: See `tiles.plan_partial_packing`; None searches everything.
    """
    if regions is None:
        shape, packed = tiles.plan_packing(*frame.shape[:2])
    else:
        shape, packed = tiles.plan_partial_packing(frame.shape[0], frame.shape[1], regions)
    pyramid, levels = tiles.build_pyramid(frame), list[np.ndarray]()

    def search_tile(pieces: list[tiles.Piece]) -> list[Candidates]:
        cells = np.asarray(forward(tiles.render_tile(levels, pieces, shape)[None]))[0]
        return [tiles.decode_piece(piece, cells, min_logit) for piece in pieces]

    def iterate_tiles() -> Iterator[list[tiles.Piece]]:
        for pieces in packed:
            level_count = 1 + max(piece.level for piece in pieces)
            levels.extend(itertools.islice(pyramid, max(level_count - len(levels), 0)))
            yield pieces

    return _concatenate(itertools.chain.from_iterable(map_tiles(search_tile, iterate_tiles())))


class BatchedSearch:
    """Builds the pyramid on the device, with one transfer each way for a batch of frames."""

    batch_size = BATCH_SIZES[-1]

    def __init__(self, model: TrainedModel, bfloat16: bool) -> None:
        self._forward = CompiledFunction(
            build_pyramid_forward, model.config.model, model.variables, bfloat16
        )

    def search(
        self, frames: Sequence[np.ndarray], min_logit: float, regions: np.ndarray | None = None
    ) -> list[Candidates]:
        """As `TiledSearch.search`, but all of each frame is searched whatever the `regions`."""
        pending = []
        for shape, group in itertools.groupby(frames, _get_padded_shape):
            fitting = [
                size for size in BATCH_SIZES if size * shape[0] * shape[1] <= MAX_BATCH_PIXELS
            ]
            for batch in itertools.batched(group, max(fitting, default=1), strict=False):
                pending.append((shape, batch, self._forward(*_pad_batch(batch, shape))))
        return [
            _decode_levels(cells, shape, frame.shape[:2], min_logit)
            for shape, batch, outputs in pending
            for frame, cells in zip(batch, np.asarray(outputs), strict=False)
        ]


def create_search(model: TrainedModel, exact: bool) -> TiledSearch | BatchedSearch:
    """With `exact`, the search runs in float32 even where bfloat16 is faster."""
    search = TiledSearch if backends.uses_cpu_kernels() else BatchedSearch
    return search(model, not exact and backends.prefers_bfloat16())


def build_pyramid_forward(
    config: ModelConfig, variables: Variables, bfloat16: bool
) -> Callable[..., Any]:
    """Build a function from frames and their sizes to the cells of all levels, [batch, n, 5].

    Frames are uint8 [batch, height, width, 3], padded with black; sizes are [batch, 2].
    """
    forward = _build_forward(config, variables, bfloat16)

    def search(frames: jax.Array, sizes: jax.Array) -> jax.Array:
        cells = []
        for level in range(tiles.count_levels(*frames.shape[1:3])):
            if level:
                frames = _downsample(frames, sizes >> level)
            margins = [
                (tiles.MARGIN, tiles.MARGIN + -side % tiles.STRIDE) for side in frames.shape[1:3]
            ]
            cells.append(
                forward(jnp.pad(frames, [(0, 0), *margins, (0, 0)])).reshape(len(frames), -1, 5)
            )
        return jnp.concatenate(cells, axis=1)

    return search


def _build_forward(config: ModelConfig, variables: Variables, bfloat16: bool) -> Callable[..., Any]:
    from tsr_jax.models.builtin import create_proposer  # Flax, which a cached program does not need

    def forward(images: jax.Array) -> Any:
        return create_proposer(config).apply(variables, images)

    optimized = backends.optimize_inference(forward, bfloat16)

    def run(images: jax.Array) -> Any:
        with jax.default_matmul_precision(None if bfloat16 else "highest"):
            return optimized(images)

    return run


def _downsample(frames: jax.Array, sizes: jax.Array) -> jax.Array:
    """`tiles.downsample` for a padded batch. Pixels outside the new `sizes` become black."""
    height, width = (side // 2 for side in frames.shape[1:3])
    blocks = frames[:, : 2 * height, : 2 * width].reshape(-1, height, 2, width, 2, 3)
    means = ((blocks.sum((2, 4), dtype=jnp.uint16) + 2) >> 2).astype(jnp.uint8)
    rows, columns = jnp.indices((height, width), sparse=True)
    is_inside = (rows < sizes[:, 0, None, None]) & (columns < sizes[:, 1, None, None])
    return jnp.where(is_inside[..., None], means, 0)


def _get_padded_shape(frame: np.ndarray) -> tuple[int, ...]:
    return tuple(side + -side % SIZE_MULTIPLE for side in frame.shape[:2])


def _pad_batch(
    frames: Sequence[np.ndarray], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    batch_size = min(size for size in BATCH_SIZES if size >= len(frames))
    padded, sizes = np.zeros((batch_size, *shape, 3), np.uint8), np.zeros((batch_size, 2), np.int32)

    def copy_frame(index: int) -> None:
        sizes[index] = height, width = frames[index].shape[:2]
        padded[index, :height, :width] = frames[index]

    list(get_core_executor().map(copy_frame, range(len(frames))))
    return padded, sizes


def _decode_levels(
    cells: np.ndarray, padded_shape: tuple[int, ...], shape: tuple[int, ...], min_logit: float
) -> Candidates:
    parts = []
    for level, padded in zip(
        tiles.list_levels(*shape), tiles.list_levels(*padded_shape), strict=False
    ):
        grid, cells = np.split(cells, [padded.rows * padded.columns])
        parts.append(tiles.decode_piece(level, grid.reshape(padded.rows, -1, 5), min_logit))
    return _concatenate(parts)


def _concatenate(parts: Iterable[Candidates]) -> Candidates:
    boxes, logits = zip((np.zeros((0, 4)), np.zeros(0)), *parts, strict=True)
    return np.concatenate(boxes), np.concatenate(logits)
