"""Few-shot classes and open-set rejection from a network's embeddings, without training."""
