"""Networks made for the loop: one call a sample, physical units, and the state handed back."""
