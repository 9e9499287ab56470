"""Traffic signs drawn from our own geometry, with Pillow and numpy alone."""

from tsr_jax.drawing.renderer import draw_signs
from tsr_jax.drawing.templates import NO_SIGN, OTHER, draw_face

__all__ = ["NO_SIGN", "OTHER", "draw_face", "draw_signs"]
