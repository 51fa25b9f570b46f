"""Tables shaped like those of public projects, measured before and after `warm_adopt`."""
