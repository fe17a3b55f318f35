"""Buckets and web servers, through obstore. A local job imports nothing of this package."""
