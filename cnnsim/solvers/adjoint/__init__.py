"""The adjoint method: the slopes of one objective by all parameters, weights and inputs at once."""
