"""LeNet-5: 5x5 convolutions with max-pooling, then dense layers with dropout."""

from flax import linen as nn
from jax import Array


class LeNet(nn.Module):
    """Maps images [batch, height, width, channels] to logits [batch, num_classes]."""

    num_classes: int
    conv_widths: tuple[int, ...] = (6, 16)
    dense_widths: tuple[int, ...] = (120, 84)
    dropout: float = 0.5
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> Array:
        init = self.kernel_init
        for index, width in enumerate(self.conv_widths, 1):
            x = nn.Conv(width, (5, 5), padding="VALID", kernel_init=init, name=f"conv{index}")(x)
            x = nn.max_pool(nn.relu(x), (2, 2), strides=(2, 2))
        x = x.transpose(0, 3, 1, 2).reshape(x.shape[0], -1)  # stored weights are channel-major
        for index, width in enumerate(self.dense_widths, 1):
            x = nn.relu(nn.Dense(width, kernel_init=init, name=f"dense{index}")(x))
            x = nn.Dropout(self.dropout, deterministic=not train, name=f"dense{index}_dropout")(x)
        return nn.Dense(self.num_classes, kernel_init=init, name="head")(x)
