"""Tables, plots and HTML, from files alone."""
