"""What becomes of finished work: its diff, its merge or its pull request, and freeing its folders."""
