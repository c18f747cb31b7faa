"""One file for each algorithm: its options, and its losses."""
