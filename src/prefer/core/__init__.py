"""Data types and utilities that depend on no other package of prefer."""
