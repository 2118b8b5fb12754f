"""The one door to issue trackers, and to forges: the services that host repositories and their pull requests."""
