from torch_geometric.nn import conv

from pyg_spectral.nn.conv.lightgcn_conv import LightGCNConv


class LGConv(LightGCNConv, conv.LGConv):
    """`LightGCNConv` under PyG's name, so that only the import changes."""
