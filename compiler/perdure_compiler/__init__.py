"""Source to sealed Plans. `python/build.py` is the way in."""
