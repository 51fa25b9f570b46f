"""A seeded search for the tables, states and statements on which warm costs more than heap."""
