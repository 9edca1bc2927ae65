"""From a trained model to one small file that is shown to decide as the original did."""
