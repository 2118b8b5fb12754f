"""The workers that are Triago's own code. The dispatcher starts them as it starts any agent."""
