"""Arguments, tables, plots and pages. The only part of the package that prints."""
