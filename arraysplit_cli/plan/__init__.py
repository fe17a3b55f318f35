"""Shape logic: pure functions of integers, with no I/O and no knowledge of any format."""
