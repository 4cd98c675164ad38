"""What a trained run is used for. Each tool has the classical model that only it uses."""
