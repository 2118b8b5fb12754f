"""Card and roster to plan: schema, graph checks and routing."""
