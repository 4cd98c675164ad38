"""Each command as a function from its configuration to its result. Hydra stops here."""
