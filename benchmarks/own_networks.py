"""Networks that a researcher might write, for 8 facts and 8 words."""

import flax.linen as nn
import jax

# Release 0.2.0 hangs on the default, which is orthogonal.
_RECURRENT_INIT = nn.initializers.lecun_normal()


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(8)(x + nn.tanh(nn.LayerNorm()(nn.Dense(8)(x))))


class Recurrent(nn.Module):
    """Reads two units at a time."""

    cell: type[nn.GRUCell] | type[nn.LSTMCell]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        states = nn.RNN(self.cell(8, recurrent_kernel_init=_RECURRENT_INIT))(x.reshape(4, 2))
        return nn.Dense(8)(states[-1])


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        tokens = nn.Dense(8)(x.reshape(4, 2))
        return nn.Dense(8)((tokens + nn.MultiHeadDotProductAttention(2)(tokens)).ravel())


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(8)(nn.relu(nn.Conv(4, (3,))(x[:, None])).ravel())


MODULES: dict[str, nn.Module] = {
    "dense layers": nn.Sequential((nn.Dense(12), nn.tanh, nn.Dense(8))),
    "residual, normalised": Residual(),
    "GRU": Recurrent(nn.GRUCell),
    "LSTM": Recurrent(nn.LSTMCell),
    "attention": Attention(),
    "convolution": Convolution(),
}
