"""Networks: ours, the user's, and a trained one as a value. `network` is the way in."""
