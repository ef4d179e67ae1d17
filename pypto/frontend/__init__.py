"""Turns Python functions into Programs, and calls into launches."""
