"""Estimators of the gradient of the loss."""
