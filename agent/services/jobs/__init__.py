"""Work with nobody watching: jobs, and the workers that run them."""
