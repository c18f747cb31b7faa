"""The command line: its flags, modes and exit statuses."""
