"""Tables, charts and pages in each format, whatever they show."""
