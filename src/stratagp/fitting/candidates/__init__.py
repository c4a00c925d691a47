"""The models that a fit can try. Each gives a model, and predictions for rows that it had not seen."""
