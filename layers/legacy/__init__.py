"""What files written for the original trainer expect: the `paddle` modules, and enough of Python 2."""
