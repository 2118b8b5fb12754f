"""Operations that ask a model: lease, ask, store the plan, apply it."""
