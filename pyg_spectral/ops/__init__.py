"""Operations on prepared graphs that autograd differentiates and `torch.compile` traces."""
