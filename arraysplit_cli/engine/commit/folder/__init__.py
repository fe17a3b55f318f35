"""Committing to a local folder, by a lock, a hidden folder of staged files, and renames."""
