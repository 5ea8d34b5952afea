"""The iterated learning models of Bunyan, Bullock and Houghton. Start reading at `chain.py`."""
