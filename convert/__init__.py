"""Converting a trained model to one small, fast file, with proof that it decides as before."""
