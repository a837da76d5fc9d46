Interval = tuple[float, float]  # here, so that the models that use it need not import NumPy
