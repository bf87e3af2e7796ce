"""The back ends. `base.py` says what the runtime asks of one."""
