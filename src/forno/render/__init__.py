"""Path-traced pizzas with exact view and topping labels."""

from forno.render.api import render

__all__ = ["render"]
