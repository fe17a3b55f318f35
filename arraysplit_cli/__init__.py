"""The arraysplit command. Every module here is internal: there is no Python API."""
