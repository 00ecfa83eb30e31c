"""Exams and their versions."""
