"""What a person is shown of a board. Nothing here writes."""
