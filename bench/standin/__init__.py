"""Stand-ins: checkpoints with the geometry and file layout of a published model, filled with seeded weights."""
