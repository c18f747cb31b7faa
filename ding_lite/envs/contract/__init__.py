"""The env contract: what an env must take and return, and the code that validates it."""
