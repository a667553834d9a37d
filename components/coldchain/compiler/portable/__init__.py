"""How a model is loaded and called, in code that the builder and a training environment both run.

This folder is copied to the training environment, which has no Coldchain. So its modules import each other by relative
names, import nothing else of ours, and keep to Python 3.8 and TensorFlow 2.13.
"""
