"""The values that every layer shares: boxes, layouts, elements and the contents of a file."""
