"""Pure maths: returns, losses, distributions and schedules."""

__all__: list[str] = []
