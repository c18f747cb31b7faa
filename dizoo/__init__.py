"""Ready-made envs, built on ding_lite's public names only."""

OF_DING_LITE = True  # DI-engine has a package of this name too
