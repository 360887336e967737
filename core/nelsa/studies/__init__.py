"""Many runs: scans over a grid of settings."""
