"""Questions to ask of results, and figures of them."""
