"""Bridges to other packages. Import the one that you need: each loads only its own package."""
