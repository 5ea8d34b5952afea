"""The iterated learning models of Bunyan, Bullock and Houghton."""
