"""What layer functions are built from: layers, the network that collects them, attributes and activations."""
