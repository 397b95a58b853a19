"""Extract the visible text, hidden text, links and images of HTML parts."""
