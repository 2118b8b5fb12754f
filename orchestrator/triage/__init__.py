"""Planning a card: lease it, ask a model, store the plan, and apply it."""
