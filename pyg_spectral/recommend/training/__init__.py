"""Training by Bayesian personalised ranking."""

from pyg_spectral.recommend.training.loop import fit
from pyg_spectral.recommend.training.loss import triple_loss
from pyg_spectral.recommend.training.sampling import TripleSampler
from pyg_spectral.recommend.training.trainer import Trainer

__all__ = ["Trainer", "TripleSampler", "fit", "triple_loss"]
