rank_sources=None
