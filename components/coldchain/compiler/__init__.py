"""From a saved model to checked files. This is the only part of Coldchain that needs TensorFlow."""
