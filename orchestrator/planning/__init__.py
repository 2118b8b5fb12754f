"""Planning a card: lease it, ask a model, store the plan as a proposal, apply it, and undo it."""
