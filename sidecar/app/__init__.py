"""The wiring: settings, the parts that last, and the order of the pipeline's stages."""
