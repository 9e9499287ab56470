"""The network of `fast` and `best`: a spatial transformer, then a convolutional classifier."""

import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from tsr_jax.core import warp
from tsr_jax.models.layers import ConvBlock

LOCALIZATION_SIZE = 16  # pixels a side of the localization network's input
LOCALIZATION_GAIN = 0.01  # without it, the first updates would move the sign out of the crop


class LocalizationNetwork(nn.Module):
    """Maps images to affine warps [batch, 2, 3], which start as the identity."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        for index, width in enumerate(self.widths, 1):
            size, stride = (4, 2) if index == 1 else (3, 1)
            x = ConvBlock(width, size, stride, name=f"block{index}")(x, train)
        x = x.transpose(0, 3, 1, 2).reshape(x.shape[0], -1)  # stored weights are channel-major
        x = nn.Dense(5, kernel_init=nn.initializers.zeros, name="warp")(x)
        x = 0.3 * jnp.tanh(LOCALIZATION_GAIN * x.T)
        return warp.make_affine(x[0], x[1], jnp.zeros_like(x[0]), angle=x[4], shift=x[2:4])


class ZoomNet(nn.Module):
    """Maps square images [batch, side, side, channels] to logits [batch, num_classes].

    Optional `warps` [batch, 2, 3] are an augmentation, which is composed with the predicted warp
    so that the images are resampled only once.
    """

    num_classes: int
    conv_widths: tuple[int, ...] = (32, 32, 48, 64, 128)
    zoom_widths: tuple[int, ...] = (16, 24)  # of the localization network; () for a fixed crop
    zoom: float = 0.65  # initial side of the crop, as a fraction of the image's
    view_size: int = 24  # pixels a side of the crop
    pool_after: int = 1  # the block that pools, from 1
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Array, train: bool = False, warps: Array | None = None) -> Array:
        crop = warp.make_center_crop(self.zoom)
        if self.zoom_widths:
            whole = warp.compose(warps, warp.make_center_crop(1.0))
            thumbnails = warp.resample_bilinear(x, whole, LOCALIZATION_SIZE)
            predicted = LocalizationNetwork(self.zoom_widths, name="zoom")(thumbnails, train)
            crop = warp.compose(predicted, crop)
        x = warp.resample_bilinear(x, warp.compose(warps, crop), self.view_size)
        self.sow("intermediates", "zoomed", x)
        for index, width in enumerate(self.conv_widths, 1):
            x = ConvBlock(width, pool=index == self.pool_after, name=f"block{index}")(x, train)
        x = x.mean(axis=(1, 2))
        x = nn.Dropout(self.dropout, deterministic=not train, name="features_dropout")(x)
        return nn.Dense(self.num_classes, name="head")(x)
