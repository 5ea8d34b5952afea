"""What the paper does not have: one small part for each extension."""
