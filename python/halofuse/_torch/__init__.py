"""Everything that imports torch, apart from the public modules that subclass its classes."""
