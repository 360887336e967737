"""The base class of `multiscale`, `van` and `made`, and the conditional distributions of one site."""
