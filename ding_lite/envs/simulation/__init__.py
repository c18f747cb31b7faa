"""Envs whose simulator is in charge, and calls the policy."""
