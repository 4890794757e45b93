"""Models that know when they do not know, on small Intel devices."""
