"""Stock clients against Jitney, with their answers checked against the model run alone."""
