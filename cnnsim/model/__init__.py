"""What a network is: cells, topologies, weights and inputs, as frozen data."""
