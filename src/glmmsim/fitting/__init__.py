"""Methods, maximum likelihood and inference, for many data sets at once."""
