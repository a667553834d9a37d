"""What the user asks for: settings, recipes, and the targets that a recipe can name."""
