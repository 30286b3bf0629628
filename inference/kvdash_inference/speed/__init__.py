"""How fast a server is: what a step costs, and what a load then sees."""
