"""The player of the recorded cases. ../README.md describes their format."""
