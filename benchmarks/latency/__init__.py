"""How near predicted speed comes to measured runs, and how long a prediction takes."""
