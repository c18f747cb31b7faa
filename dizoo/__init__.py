"""Ready-made envs, built on ding_lite's public names only."""
