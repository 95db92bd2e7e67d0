read_interactions = None
