"""How updates are carried out: optimisers, targets, train and eval modes, devices and threads."""
