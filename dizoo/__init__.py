"""Ready-made envs, built on ding_lite's public names only."""

OF_DING_LITE = True  # tells this package from DI-engine's, which has the same name
