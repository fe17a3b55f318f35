"""What only a join of AnnData files needs: categories, matched names, and uneven columns."""
