"""The machinery of updates: the compiler, optimisers, target networks, train and eval modes, devices and threads."""
