"""The model proxy: providers' wire formats, model sources, recordings and prices."""
