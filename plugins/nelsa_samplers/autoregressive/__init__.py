"""What `multiscale`, `van` and `made` share: their base class, and the distributions of one site."""
