"""From a model and a batch to what the kernels fit."""
