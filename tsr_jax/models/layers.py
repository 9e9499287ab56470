"""The convolutional block that the ZoomNet and the proposer share."""

from flax import linen as nn
from jax import Array


class ConvBlock(nn.Module):
    """An unpadded convolution, optional 2x2 max-pooling, BatchNorm and ReLU, on NHWC arrays."""

    features: int
    size: int = 3
    stride: int = 1
    pool: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        window = (self.size, self.size)
        x = nn.Conv(self.features, window, self.stride, "VALID", use_bias=False, name="conv")(x)
        if self.pool:
            x = nn.max_pool(x, (2, 2), strides=(2, 2))
        return nn.relu(nn.BatchNorm(not train, momentum=0.95, name="norm")(x))
