"""The models, with random weights. One is written out here only if no package at hand has it."""
