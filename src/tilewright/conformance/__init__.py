"""The acceptance tests of a back end: `pytest --pyargs tilewright.conformance --target NAME`.

They need the extra `conformance`. Only that command is public, and none of the modules here.
"""
