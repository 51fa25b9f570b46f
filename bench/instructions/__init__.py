"""Counts of instructions on heap and on warm. Unlike times, they are the same in every run."""
