"""Tools for teaching: the course's figure style and sliders."""

from companion.teaching.slider import slider
from companion.teaching.style import COLORS, use_style

__all__ = ["COLORS", "slider", "use_style"]
