"""Prints a recorded function as C99, with constant weights, no allocation and no global state."""
