"""The vendor-neutral GPU compiler: Tile IR and a target table in, a plan and C++ source out."""
