"""One run from its config to its result, and many runs through one function."""
