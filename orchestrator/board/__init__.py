"""The lifecycle of tasks, and queries about them. Front doors write through `operations`, which calls these."""
