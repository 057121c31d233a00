"""The Django project in which every system is measured."""
