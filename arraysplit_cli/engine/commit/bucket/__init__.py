"""Publishing in an object store, which has neither renames nor locks. docs/buckets.md tells how."""
