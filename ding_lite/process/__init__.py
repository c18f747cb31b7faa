"""Worker processes: starting and stopping them, and reaching them through sockets, pickles and shared memory."""
