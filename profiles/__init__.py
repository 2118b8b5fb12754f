"""The roster of agent profiles on disk, and descriptions written for it by a model."""
