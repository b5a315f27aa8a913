"""REST and the web page."""
