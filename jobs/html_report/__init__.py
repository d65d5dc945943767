"""The data and the template of the HTML report."""
