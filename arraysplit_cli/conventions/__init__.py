"""What metadata means: which arrays go together, and what a cut or a join does to them."""
