"""Rollouts and replay buffers: batches of arrays, never one object for each transition."""

__all__: list[str] = []
