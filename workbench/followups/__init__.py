"""What can be asked about a run after its verdict. These modules run in the notebook, and start other processes."""
