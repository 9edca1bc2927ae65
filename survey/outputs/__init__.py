"""The files of a survey folder."""
