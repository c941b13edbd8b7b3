"""Records of which tasks left the network, and the search for leaked tasks in files."""
