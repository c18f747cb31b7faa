"""Env managers, which step many envs at once, in this process or in workers."""
