"""Making outputs safe to kill: claim a hidden folder, journal the work in it, and publish it."""
