"""What an env is and returns, and the one gate that checks it."""
