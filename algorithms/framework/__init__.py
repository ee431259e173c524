"""The algorithm base class, the run context and the parameter factories."""
