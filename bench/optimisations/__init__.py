"""What each optimisation earns: the same work on a warm table, with it switched off and on."""
