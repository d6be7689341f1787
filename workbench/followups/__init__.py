"""What can be asked about a run after its verdict. These modules run in the notebook, and start other processes."""


class Unavailable(Exception):
    """An instrument cannot be used here. The message says what is missing, and how to get it."""
