"""Which kernel a convolution gets: the candidates, their cost, and the search."""
