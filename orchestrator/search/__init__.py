"""Finding the cards and the files that bear on a card. No model is asked."""
