"""One module a command: describe the sources, plan, and hand the plans to the engine."""
