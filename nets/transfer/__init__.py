"""Moving weights between networks whose observations or actions differ."""
