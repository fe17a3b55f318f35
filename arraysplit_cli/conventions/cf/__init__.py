"""The CF conventions of climate and forecast data. No module here reads a file."""
