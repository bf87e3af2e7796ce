"""Attention: whole sequences, packed ones, and decoding from a cache."""
