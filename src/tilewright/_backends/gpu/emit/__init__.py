"""Prints a plan as C++ for one thread. All that is particular to the hardware is a call into the prelude."""
