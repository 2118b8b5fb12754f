"""Where tasks work: scratch folders and git worktrees, and how work gets from a worktree onto its branch.

docs/concepts/git.md states the rules that this package keeps.
"""
