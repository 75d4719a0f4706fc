"""The objectives of Gaussian models, which have a closed form."""
