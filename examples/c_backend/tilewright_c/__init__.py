"""A back end that prints each kernel as plain C, and runs its blocks one after another."""
