"""One file for each algorithm, on shared parts. A policy never knows where it runs."""

__all__: list[str] = []
