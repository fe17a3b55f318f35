"""Reading a source from Python: what `open` returns, and the engine for xarray."""
