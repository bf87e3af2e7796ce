"""Campaigns of random programs, in worker processes. See `campaign.py`."""
