"""The one copy engine, and what makes it safe to kill."""
