"""Learning from a table of past decisions with no env, and estimating a policy's worth from it. See docs/logs.md."""
