"""Which part of a change broke a case: `parts` and `hunks` cut it up, and `search` tries them."""
