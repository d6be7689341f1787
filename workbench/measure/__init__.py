"""The check and the timing. These modules run in the worker."""
