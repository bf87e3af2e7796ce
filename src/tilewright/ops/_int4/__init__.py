"""Linear layers with 4-bit weights."""
