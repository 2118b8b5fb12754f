"""A backlog: bringing it onto the board, assessing its cards, and taking the board out."""
