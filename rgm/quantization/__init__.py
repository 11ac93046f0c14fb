"""Weight-only quantisation: frozen weights as 8 or 4 bits, widened in the register. Activations stay float32."""
