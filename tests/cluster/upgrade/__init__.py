"""The upgrade from the last release, whose files are in the directory $WARM_RELEASED."""
