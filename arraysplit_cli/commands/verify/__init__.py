"""`verify`: check the parts of a split, or one file, against what they were made of."""
