"""Lower precisions: finding the best way to make each within the accuracy budget, and judging what was found."""
