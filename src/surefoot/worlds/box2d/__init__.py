"""CarRacing and LunarLander with visual and task variations."""
