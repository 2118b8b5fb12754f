"""What a person is shown of a board: its columns, what needs them, and one card in full. Reads only."""
