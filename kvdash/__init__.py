"""The Django project and the command line. Nothing here imports torch."""
