"""Public data sets."""

from pyg_spectral.datasets.interactions import AmazonBook, Gowalla, LastFM, Yelp2018

__all__ = ["AmazonBook", "Gowalla", "LastFM", "Yelp2018"]
