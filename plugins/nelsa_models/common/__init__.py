"""Settings, observables and exact results that several models share."""
