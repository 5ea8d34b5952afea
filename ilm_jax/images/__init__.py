"""Images as meanings, after Lee, Bullock and Houghton, *Image, Word and Thought* (arXiv:2601.02911)."""
