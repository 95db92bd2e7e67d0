"""Public data sets."""

from pyg_spectral.datasets.generated import generated_interactions
from pyg_spectral.datasets.images import MNIST, FashionMNIST
from pyg_spectral.datasets.interactions import AmazonBook, Gowalla, LastFM, Yelp2018

__all__ = [
    "MNIST",
    "AmazonBook",
    "FashionMNIST",
    "Gowalla",
    "LastFM",
    "Yelp2018",
    "generated_interactions",
]
