"""Searching for better options, and testing whether they are better."""
