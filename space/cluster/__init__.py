"""Who owns which partition, and calls that span several."""
