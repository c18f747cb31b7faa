"""Collectors, an evaluator and further learners in processes of their own, joined to the first learner by ZeroMQ."""

__all__: list[str] = []
