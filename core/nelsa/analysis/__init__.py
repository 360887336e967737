"""From stored samples to results: reweighting, histograms and users' own observables."""
