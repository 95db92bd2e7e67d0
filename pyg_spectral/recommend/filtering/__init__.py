"""`GraphFilterCF`: a recommender that needs no training."""
